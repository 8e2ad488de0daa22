from losscast.cli import main

main()
