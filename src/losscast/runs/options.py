"""What a user can say about a table that the table does not say itself."""

from collections.abc import Mapping
from dataclasses import dataclass, make_dataclass, replace
from typing import Any

from losscast.errors import InputError
from losscast.laws.published import EMBEDDINGS
from losscast.options import Reading
from losscast.units import one_of

# The checks that `keep` switches off.
KEEPABLE = ("checkpoints", "stopped-early", "duplicates", "sweep", "diverged", "mixed")
ANY = "*"  # as `loss`, every validation loss; as `weight`, the columns that sum to 1
KEPT = "checks_off"  # the column in which a tidy table remembers them
CHECKSUM = "losscast_checksum"  # and the one that shows whether it was edited


def several(given: Any) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


_Fields: Any = make_dataclass(
    "_Fields", [(name, Any, None) for name in Reading.__annotations__], frozen=True, kw_only=True
)


@dataclass(frozen=True, kw_only=True)
class ReadOptions(_Fields):  # type: ignore[misc]
    """The keys of `Reading`, checked. One that was not given is None."""

    several_losses: bool = False  # whether the verb can do with more than one
    live: bool = False  # whether only the latest of a log's jobs matters
    scores: tuple[str, ...] = ()  # columns that it can do with in place of a loss

    def __post_init__(self) -> None:
        object.__setattr__(self, "keep", tuple(one_of(each, KEEPABLE, "keep") for each in several(self.keep)))
        if self.embeddings is not None:
            spelt = one_of(self.embeddings, EMBEDDINGS, "embeddings")
            object.__setattr__(self, "embeddings", type(self.embeddings)(spelt))  # a default stays one
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`--decimal` must be '.' or ',', not {self.decimal!r}.")

    def _but(self, **changes: Any) -> "ReadOptions":
        return replace(self, **changes)

    @property
    def losses(self) -> tuple[str, ...]:
        return several(self.loss)

    @property
    def conditions(self) -> list[str]:
        if isinstance(self.where, Mapping):
            return [f"{column}={value}" for column, value in self.where.items()]
        return list(several(self.where))
