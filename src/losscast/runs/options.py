"""What a user can say about a table that the table does not say itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from losscast.errors import InputError
from losscast.files import PathLike
from losscast.laws.published import EMBEDDINGS
from losscast.units import Quantity, one_of

# The checks that `keep` switches off.
KEEPABLE = ("checkpoints", "stopped-early", "duplicates", "sweep", "diverged", "mixed")
ANY_LOSSES = "*"  # every validation loss
KEPT = "checks_off"  # the column in which a tidy table remembers them


class Frame(Protocol):
    """A pandas DataFrame. pandas ships no types, so naming it would let any value through."""

    @property
    def columns(self) -> Any: ...

    @property
    def iloc(self) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    params: str | None = None  # these six name columns
    tokens: str | None = None
    flops: str | None = None
    loss: str | Sequence[str] | None = None  # several, or a pattern such as loss_*, are averaged
    name: str | None = None
    lr: str | None = None
    where: str | Sequence[str] | Mapping[str, object] = ()
    params_unit: str | None = None
    tokens_unit: str | None = None
    flops_unit: str | None = None
    decimal: str | None = None
    perplexity: bool | None = None
    embeddings: str | None = None
    run_size: Quantity | None = None
    batch_tokens: Quantity | None = None
    join: PathLike | None = None
    sheet: str | None = None
    keep: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        kept = [self.keep] if isinstance(self.keep, str) else self.keep
        object.__setattr__(self, "keep", tuple(one_of(check, KEEPABLE, "keep") for check in kept))
        if self.embeddings is not None:
            object.__setattr__(self, "embeddings", one_of(self.embeddings, EMBEDDINGS, "embeddings"))
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`--decimal` must be '.' or ',', not {self.decimal!r}.")

    @property
    def losses(self) -> tuple[str, ...]:
        return (self.loss,) if isinstance(self.loss, str) else tuple(self.loss or ())

    @property
    def conditions(self) -> list[str]:
        if isinstance(self.where, Mapping):
            return [f"{column}={value}" for column, value in self.where.items()]
        return [self.where] if isinstance(self.where, str) else list(self.where)
