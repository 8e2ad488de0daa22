"""A Hugging Face tokenizer, by name or path."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from losscast.errors import InputError
from losscast.lazy import require


@dataclass(frozen=True)
class Tokenizer:
    definition: str  # its tokenizer.json
    vocab: int
    _encoder: Any

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [text.ids for text in self._encoder.encode_batch(texts, add_special_tokens=False)]


def load_tokenizer(name: str) -> Tokenizer:
    library, path = require("tokenizers", "train").Tokenizer, Path(name)
    try:
        if path.exists():
            loaded = library.from_file(str(path / "tokenizer.json" if path.is_dir() else path))
        else:
            loaded = library.from_pretrained(name)
        definition = json.dumps({**json.loads(loaded.to_str()), "truncation": None, "padding": None})
        encoder = library.from_str(definition)
        if hasattr(encoder, "compile"):  # version 1.0 added this step
            encoder = encoder.compile()
    except Exception as error:  # the library raises plain Exception
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"Cannot load the tokenizer {name!r} ({cause}). Give a tokenizer.json or a Hugging Face name."
        ) from error
    return Tokenizer(definition, max(encoder.get_vocab().values(), default=0) + 1, encoder)
