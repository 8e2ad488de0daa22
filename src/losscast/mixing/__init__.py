"""Which data to train on, from a swarm of small runs on different mixtures.

Each log loss is a Bayesian linear regression (`Response`) on each weight, its logarithm, and the mixture's
nearness to 40 that were tried. Each effect's size is learnt for each loss. Runs of one size share a level,
and with several sizes each effect has a trend in compute. Half of that trend is carried past the largest
size, and the rest is doubt. The final-loss model forecasts the `Level` of the mean mixture.

The best weights minimise the aim plus half its standard deviation, which keeps them near what was tried.
Their ranges come from 40 draws of the effects. A new run's scatter is what five folds of held-out mixtures
showed.
"""
