"""The `watch` verb."""

from losscast.requests import verb
from losscast.watching.request import WatchRequest
from losscast.watching.result import Watch
from losscast.watching.watcher import Watcher


@verb(WatchRequest)
def watch(request: WatchRequest) -> Watch:
    options = request.as_dict()
    live, reading = options.pop("live"), options.pop("reading")
    return Watcher(**options)._read(live, reading)
