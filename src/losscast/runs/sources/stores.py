"""What the readers of trackers share. They use the trackers' own clients, and only they use the network."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from losscast.cautions import Caution
from losscast.errors import InputError, MissingExtraError
from losscast.redaction import HIDDEN, redacted
from losscast.runs import columns
from losscast.runs.raw import SOURCE, Raw, from_records

PAGE = 100


def public(text: str) -> str:
    """A client's words may also hold a bare key of Weights & Biases' older kind."""
    return re.sub(r"\b[0-9a-f]{40}\b", HIDDEN, redacted(text))


@contextmanager
def explained(name: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MissingExtraError):
        raise
    except Exception as error:  # the clients have no one error type
        cause = public(str(error)).strip().partition("\n")[0][:300]
        raise InputError(f"Cannot read {name} ({cause}). {remedy}") from None


def as_raw(name: str, records: list[dict[str, Any]], *cautions: Caution) -> Raw:
    raw = Raw.of(name, from_records(records, name), None, *cautions)
    # Runs may share a name. Each is a source of its own, so only those that continue another are joined.
    return replace(raw, frame=raw.frame.assign(**{SOURCE: raw.frame["run_id"]}))


def settings_of(config: dict[str, Any], logged: Iterable[str]) -> dict[str, Any]:
    """Beside a logged loss, a setting that is named like one is not a measurement."""
    measured = bool(columns.candidates(logged, "loss"))
    return {key: value for key, value in config.items() if not (measured and columns.is_metric(key))}
