"""A Hugging Face tokenizer, by name or path."""

from pathlib import Path
from typing import Any

from losscast.errors import InputError, require


def load_tokenizer(name: str) -> Any:
    library, path = require("tokenizers", "train").Tokenizer, Path(name)
    try:
        if path.exists():
            tokenizer = library.from_file(str(path / "tokenizer.json" if path.is_dir() else path))
        else:
            tokenizer = library.from_pretrained(name)
    except Exception as error:  # the library raises plain Exception
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"Cannot load the tokenizer {name!r} ({cause}). Give a tokenizer.json or a Hugging Face name."
        ) from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
