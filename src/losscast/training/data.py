"""Which tokens are for validation, and the order in which the rest are trained on."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.ladder.spec import Spec
from losscast.training.corpus import TokenFile

_GOLDEN = (5**0.5 - 1) / 2


def _read(file: TokenFile, starts: list[int], length: int) -> Array:
    # Mapped afresh each time, so that pages once read do not pile up in this process.
    tokens = np.memmap(file.path, dtype=file.dtype, mode="r")
    return np.asarray(tokens[np.array(starts)[:, None] + np.arange(length)], dtype=np.int64)


def _segments(file: TokenFile) -> tuple[int, int]:
    """How many equal segments a file is cut into, and their length."""
    count = min(max(file.count // 100_000, 1), 64)
    return count, file.count // count


@dataclass(frozen=True)
class Data:
    """Validation takes each segment's end: long stretches keep near-copies of a passage together."""

    corpus: TokenFile
    common: TokenFile | None  # a validation corpus of its own
    validation_tokens: int

    def _held(self) -> int:
        """The validation tokens in each segment."""
        file = self.common or self.corpus
        return (
            min(self.validation_tokens, file.count if self.common else file.count // 20) // _segments(file)[0]
        )

    def validation(self) -> Array:
        file, held = self.common or self.corpus, self._held()
        count, length = _segments(file)
        return np.concatenate([_read(file, [(index + 1) * length - held], held)[0] for index in range(count)])

    def validation_id(self) -> str:
        return f"v-{hashlib.sha256(self.validation().tobytes()).hexdigest()[:10]}"

    def _windows_per_segment(self, context: int) -> int:
        return max(_segments(self.corpus)[1] - (0 if self.common else self._held()) - 1, 0) // context

    def unique_tokens(self, context: int) -> int:
        return _segments(self.corpus)[0] * self._windows_per_segment(context) * context

    def rows(self, places: range, context: int, seed: int) -> Array:
        """Rows of context + 1 tokens. No window comes twice before all have come once."""
        (count, length), each = _segments(self.corpus), self._windows_per_segment(context)
        total = count * each
        stride = max(round(_GOLDEN * total), 1)  # spreads any run of steps over the corpus, with no table
        while math.gcd(stride, total) != 1:
            stride += 1
        offset = int(total * (seed * 2**0.5 % 1))
        windows = ((index * stride + offset) % total for index in places)
        return _read(
            self.corpus,
            [window // each * length + window % each * context for window in windows],
            context + 1,
        )


def batches(domains: Mapping[str, Data], spec: Spec, first: int) -> Iterator[Array]:
    """From a step on. Each domain keeps to its weight within a row, and goes through its own text in turn."""
    weights = np.array([spec.weights.get(name, 1.0) for name in domains])
    used = np.zeros(len(weights), dtype=int)
    for step in range(spec.steps):
        owed = weights / weights.sum() * (step + 1) * spec.batch - used
        counts = np.maximum(owed, 0).astype(int)
        while (short := spec.batch - counts.sum()) != 0:
            counts[(owed - counts).argmax() if short > 0 else counts.argmax()] += np.sign(short)
        if step >= first:
            places = zip(domains.values(), used.tolist(), (used + counts).tolist(), strict=True)
            yield np.vstack(
                [
                    data.rows(range(start, end), spec.context, spec.seed)
                    for data, start, end in places
                    if end > start
                ]
            )
        used += counts
