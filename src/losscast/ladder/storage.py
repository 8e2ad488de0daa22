"""Ladders, to and from `ladder.toml`."""

import json
import tomllib
from contextlib import suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import tomli_w

from losscast.cautions import Caution, caution, listing
from losscast.errors import InputError
from losscast.files import (
    SEAL,
    PathLike,
    atomic,
    check_format,
    check_replaceable,
    publish,
    read_toml,
)
from losscast.ladder.spec import BYTES, Ladder, Promise, Spec
from losscast.lazy import lazy

_schema = lazy("losscast.ladder.schema")
LADDER_VERSION = 4
_HEADER = f"""\
# Edit freely. `batch` is in sequences of `context` tokens. Give `steps` or `tokens`; if both, they
# must agree. `params` and `flops` are for reading, and are recomputed from the shape.
# A run that names no `optimizer` has Muon, and one that names no `schedule` has a linear fall.
# Once this file is edited, losscast will not write over it: {SEAL}
"""


def save_ladder(ladder: Ladder, path: PathLike) -> None:
    head = {
        "format": "losscast-ladder",
        "version": LADDER_VERSION,
        "tokenizer": ladder.tokenizer,
        "vocab": ladder.vocab,
        "embeddings": ladder.embeddings,
        "forecast": ladder.forecast and _without_none(asdict(ladder.forecast)),
    }
    parts = [_HEADER, tomli_w.dumps(_without_none(head))]
    for row in map(ladder.row, ladder.runs):
        config, weights = row.pop("config", None), row.pop("weights", None)
        parts.append(f"\n[[run]]\n{tomli_w.dumps(row)}")
        if config:  # TOML has no null, and a config is JSON wherever else it is used
            text = json.dumps(config, indent=2).replace("'", "\\u0027")
            parts.append(f"config = '''\n{text}'''\n")
        if weights:
            parts.append(f"[run.weights]\n{tomli_w.dumps(weights)}")
    publish(path, "".join(parts))


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    return {key: item for key, item in table.items() if item is not None}


def _config_file(config: Any) -> bytes:
    return (json.dumps(dict(config), indent=2) + "\n").encode()


def save_run(ladder: Ladder, path: PathLike) -> Path:
    """Write a ladder of one run, and its model's config beside it. Gives the config's path."""
    (spec,), beside = ladder.runs, Path(path).parent / f"{Path(path).stem}.config.json"
    with atomic(beside) as scratch:  # it appears only once the ladder has been written
        check_replaceable(path)
        # Other programs read the config, so it has no checksum. The ladder beside it vouches for it.
        ours = [b"", _config_file(spec.config)]
        if Path(path).is_file():
            with suppress(ValueError, KeyError):
                ours.append(
                    _config_file(json.loads(tomllib.loads(Path(path).read_text("utf-8"))["run"][0]["config"]))
                )
        if beside.exists() and beside.read_bytes() not in ours:
            raise InputError(
                f"{beside} exists, and was edited or is not losscast's. Move it away, or choose another path."
            )
        scratch.write_bytes(_config_file(spec.config))
        save_ladder(ladder, path)
    return beside


def _with_its_run(ladder: Ladder, promise: Promise, row: Any) -> Promise:
    """Version 3 kept the promised run only in its counts for reading, which an edit leaves behind."""
    spec = ladder.runs[0]
    params, flops = (
        each if isinstance(each, int | float) and 0 < each < 1e40 else None
        for each in (row.params, row.flops)
    )
    same_size = params in (None, ladder.params(spec))
    tokens = float(round(spec.tokens * flops / ladder.flops(spec))) if flops and same_size else None
    return replace(promise, params=params, tokens=tokens or None)


def load_ladder(path: PathLike) -> tuple[Ladder, list[Caution]]:
    stored = read_toml(path, "Mend it, or write it again with `design`.")
    check_format(stored, "ladder", LADDER_VERSION, path)
    file = _schema.validated(stored, path)
    keys = {each.name for each in fields(Spec)}
    specs = tuple(
        Spec(**row.model_dump(include=keys) | {"name": row.name or f"run {number}"})
        for number, row in enumerate(file.run, 1)
    )
    ladder = Ladder(
        tokenizer=BYTES if str(file.tokenizer).strip().lower() == BYTES else file.tokenizer or None,
        vocab=file.vocab,
        embeddings=file.embeddings,
        runs=specs,
        forecast=file.forecast and Promise(**file.forecast.model_dump()),
    )
    if ladder.forecast and file.version < 4:
        ladder = replace(ladder, forecast=_with_its_run(ladder, ladder.forecast, file.run[0]))
    trunks = {spec.name: spec for spec in specs}
    branches = (spec for spec in specs if spec.trunk)
    if loose := [
        each.name for each in branches if not (each.trunk in trunks and each.continues(trunks[each.trunk]))
    ]:
        raise InputError(
            f"In {path}, {listing(loose)} cannot branch from its trunk: they must agree in all but `steps` "
            "and `decay`. Make them agree, or delete `trunk`."
        )
    stale = [
        spec.name
        for spec, row in zip(specs, file.run, strict=True)
        if row.params not in (None, ladder.params(spec))
    ]
    return ladder, [caution("stale-params", stale)] if stale else []
