"""Which of a table's columns are settings."""

import re
from collections import Counter
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.errors import InputError
from losscast.lazy import pd
from losscast.options import Fallback
from losscast.runs import columns, metrics, numbers
from losscast.runs.recipe import matrix_rates_in
from losscast.runs.rows import headers_for
from losscast.runs.selection import text_of
from losscast.runs.table import Runs, column_of, has_column

_SETTING = re.compile(
    r"(?i)(^|_)(lr|warm_?up|beta_?\d?|eps(ilon)?|momentum|clip|dropout|init|decay|cooldown|stable)(_|$)"
)
_KEYS = {
    "warmup_ratio": r"(lr_)?warmup_(ratio|frac|fraction|share|portion|pct|percent)",
    "warmup_steps": r"(lr_|num_)?warmup_(steps|iters|iterations|updates)|t_warmup",
    "warmup_tokens": r"(lr_)?warmup_tokens",
    "warmup_samples": r"(lr_)?warmup_samples",
    "decay_tokens": r"(lr_)?(decay|cooldown|warmdown|anneal)_tokens",
    "decay_start": r"(lr_)?(decay|cooldown)_start(ing)?(_step|_iter|_frac)?",
    "stable_frac": r"stable_(frac|fraction|ratio|pct|percent)",
    "adam_lr": r"(aux_)?(adamw?|aux)_(lr|learning_rate)|lr_adamw?",
    "beta1": r"(adamw?_)?b(eta)?1",
    "beta2": r"(adamw?_)?b(eta)?2",
    "eps": r"(adamw?_)?eps(ilon)?",
    "decay_frac": r"(lr_)?(wsd_)?(decay|cooldown|warmdown|anneal)_(frac|fraction|ratio|pct|percent)|cooldown",
    "decay_steps": r"(lr_)?(wsd_decay|cooldown|warmdown)_(steps|iters)|(num_)?decay_steps",
    "clip": r"max_(grad_)?norm|clip_grad(_norm)?|grad(ient)?_clip(ping)?(_val|_norm)?",
    "min_lr_ratio": r"(min|final|end)_lr_(ratio|rate|frac|fraction|factor)|alpha_f|cos_min_ratio",
    "min_lr": r"(min|final|end)_(lr|learning_rate)|lr_(min|final|end)|eta_min",
    "base_lr": r"(mup_)?base_(lr|learning_rate)|mup_lr",
}
_OF_THE_LOSS = re.compile(
    r"(z_?loss|label_smoothing|(router_)?aux_loss(?=_))(_(weight|coef\w*|mult\w*|factor))?"
)
_INCIDENTAL = columns.word_set(
    "date datetime timestamp duration day time created started host hostname node machine user owner "
    "commit sweep pid ip gpu cluster partition git job slurm logdir path url project worker"
)
SAME_SHARE = 1.1  # shares of the steps that are this close are one
OFF = r"(?i)none|off|no|false|disabled"
_NO_SETTING = ("name", "id", "label", "seed", "status", "note", "tag", "optimizer", "step", "steps")
_OF_DATA = columns.word_set("data dataset corpus mix mixture")
_RATE = re.compile(r"\b(lr|learning rate)\b")
_POWER = r"^(2|10) ?(?:\^|\*\*) ?[({]?(-\d+(?:\.\d+)?)[)}]?$"
_SMALL, _ANY = r"\d+(?:\.\d+)?e-\d+|0?\.\d+", r"\d+(?:\.\d+)?(?:e-\d+)?"
_PACKED = {
    "betas": {"beta1": r"(0?\.\d+)", "beta2": r"\.\d+[^\d.]+(0?\.\d+)"},
    "kwargs": {
        key: rf"{name}\W+?({_ANY})"
        for key, name in (
            ("min_lr_ratio", "min_lr_rat(?:e|io)"),
            ("min_lr", "min_lr"),
            ("decay_steps", "num_decay_steps"),
        )
    },
}
_IN_A_NAME = {
    key: re.compile(rf"(?i)(?<![a-z])(?:{word})[ _=:-]?({number})(?![\da-z])")
    for key, word, number in (
        ("lr", "lr", _SMALL),
        ("weight_decay", "wd", _ANY),
        ("batch_size", "g?bsz?|batch", _ANY),
        ("warmup", "warmup|wu", _ANY),
        ("beta2", "beta2|b2", _SMALL),
        ("dropout", "dropout|drop", _ANY),
    )
}
_ANY_IN_A_NAME = "(?i)" + "|".join(each.pattern.removeprefix("(?i)") for each in _IN_A_NAME.values())
_SEQUENCES = range(columns.MOST_ON_A_DEVICE + 1, 2**14)  # a batch that is whole, and not in tokens
_A_SEED = re.compile(r"(?i)(?<![a-z])(seed|s|run|rep|r|trial|try|row)[ _=-]?\d+(?![\da-z.])")


def key_of(header: str) -> str:
    """One name for each setting, whatever a trainer or a tracker calls it."""
    spelt = re.sub(r"_(?=\d)|(?<=warm)_", "", "_".join(columns.words(re.split(r"[./]", header)[-1])))
    spelt = "weight_decay" if columns.fits(header, "weight_decay") else spelt.removeprefix("params_")
    spelt = "beta" + header[1:].strip("_ ") if header.startswith("\N{GREEK SMALL LETTER BETA}") else spelt
    return next((key for key, pattern in _KEYS.items() if re.fullmatch(pattern, spelt)), spelt)


def changes_the_measure(header: str) -> bool:
    """Other data, more of it in view, or more experts give another loss with no better setting."""
    roles = ("evaluation", "tokenizer", "vocab", "context", "experts")
    named = header == "total_params" or bool(_OF_DATA & set(columns.words(header)))
    return named or any(columns.fits(header, each) for each in roles)


def _rates_in_other_forms(used: Any) -> tuple[str, Array] | None:
    """As `2^-9`, under `log2_lr`, or under `lr (x1e-4)`."""
    for header in (each for each in used if _RATE.search(" ".join(columns.words(each)))):
        powers = text_of(used[header]).str.replace("\N{MINUS SIGN}", "-").str.extract(_POWER).astype(float)
        values = numbers.parse(used[header], None)
        if powers.notna().all(axis=None):
            return header, (powers[0] ** powers[1]).to_numpy()
        if (base := re.search(r"(?i)log_?(2|10)", header)) and (values < 0).all():
            return header, float(base[1]) ** values
        if (power := re.search(r"(?i)(?:1e|10\^)-?0?(\d)\b", header)) and np.nanmax(values) > 0.5:
            return header, values / 10 ** int(power[1])
    return None


def _packed_in(used: Any) -> dict[str, dict[str, Array]]:
    """By each column that holds several, as `(0.9, 0.95)` and `{"min_lr_rate": 0.1}` do."""
    found = {}
    for header in used:
        if patterns := _PACKED.get(key_of(header).rpartition("_")[2]):
            cells = text_of(used[header])
            values = {key: cells.str.extract(each)[0].astype(float) for key, each in patterns.items()}
            found[header] = {key: each.to_numpy() for key, each in values.items() if each.notna().any()}
    return found


def sequences_of(runs: Runs) -> Array | None:
    """The batch in the table's own unit, from as many of its parts as are given."""
    used = runs._used
    whole = runs._log.chosen.get("batch_size", "") if has_column(runs, "batch_size") else ""
    if {"global", "gbs"} & set(columns.words(whole)):
        return column_of(runs, "batch_size")
    parts = (
        ["batch_size"] if whole else [*headers_for(used, "micro_batch")[:1], *headers_for(used, "chips")[:1]]
    )
    parts += ["accumulation"] if has_column(runs, "accumulation") else []
    if not (whole or set(parts) - set(headers_for(used, "chips"))):
        return None
    return np.asarray(np.prod([column_of(runs, each) for each in parts], axis=0))


def refuse_one_batch_for_all(runs: Runs) -> None:
    """`--batch-tokens` would hide a batch that was swept, and miscount those runs' tokens."""
    given = runs._log.options.batch_tokens
    if given is None or isinstance(given, Fallback) or (sequences := sequences_of(runs)) is None:
        return
    if pd.Series(sequences).groupby(np.nan_to_num(runs.params)).nunique().max() > 1:
        raise InputError(
            "`--batch-tokens` gives every run one batch, but the table shows that they differ in it. "
            "Leave it out, and add a batch_tokens column."
        )


def _batch_of(runs: Runs) -> Array | None:
    """From the tokens in each step."""
    if has_column(runs, "steps") and np.isfinite(runs.tokens).all():
        return np.array([float(f"{each:.3g}") for each in runs.tokens / column_of(runs, "steps")])
    return None


def _in_the_names(runs: Runs, known: list[str]) -> dict[str, Array]:
    """The settings that every name has, and no column."""
    found = {}
    for key, pattern in _IN_A_NAME.items():
        is_known = any(each.startswith(key.removesuffix("_size")) for each in known)
        values = [float(each[1]) for each in map(pattern.search, runs.names) if each]
        if not is_known and len(values) == len(runs) and ("lr" not in known or len(set(values)) > 1):
            found[key] = np.array(values)
    return found


def unread_in_names(runs: Runs, table: Any, settings: list[str]) -> list[str]:
    """The words that tell apart runs of one setting, again and again, and are no seed."""
    spelt = [_A_SEED.sub("", re.sub(_ANY_IN_A_NAME, "", each)) for each in runs.names]
    words = pd.Series([frozenset(re.split(r"[-_/ ]+", each)) - {""} for each in spelt], index=table.index)
    groups = words.groupby([table[each] for each in ("cell", *settings)], dropna=False)
    counts = Counter(
        word for _, each in groups for word in frozenset.union(*each) - frozenset.intersection(*each)
    )
    return sorted(word for word, count in counts.items() if count > 2 and not word.isdecimal())


def settings_in(runs: Runs, cell: Array, optimizer: str | None) -> tuple[dict[str, Array], dict[str, str]]:
    """The numbers by their keys, and the headers of the other columns that a cell's runs differ in."""
    used = runs._used
    knobs = {name: column_of(runs, name) for name in ("lr", "batch_tokens") if has_column(runs, name)}
    matrix_rates, read = matrix_rates_in(runs), []
    if not np.isfinite(knobs.get("lr", np.nan)).any() and (rates := _rates_in_other_forms(used)):
        read, knobs["lr"] = [rates[0]], rates[1]
    for header, packed in _packed_in(used).items():
        if packed:
            read.append(header)
            knobs |= packed
    for header in (each for each in matrix_rates[:1] if optimizer == "muon" and has_column(runs, each)):
        # Beside Muon's own rate, a plain one is that of the other weights.
        if "lr" in knobs and not any(key_of(each) == "adam_lr" for each in used):
            knobs["adam_lr"] = knobs["lr"]
        knobs["lr"] = column_of(runs, header)
    if "batch_tokens" not in knobs and (batch := _batch_of(runs)) is not None:
        knobs["batch_tokens"] = batch
    if "batch_tokens" not in knobs and (sequences := sequences_of(runs)) is not None:
        knobs["batch_size"] = sequences
    if knobs.keys() & {"batch_tokens", "batch_size"}:
        read += headers_for(used, "micro_batch", "chips")
    taken = {*columns.TIDY, *columns.COUNTS, *columns.LESSER, *runs._log.chosen.values()}
    taken = (taken | {*headers_for(used, *_NO_SETTING), *matrix_rates, *read}) - {
        "epochs",
        "context",
        "total_params",
    }
    choices, most = {}, np.unique(cell, return_counts=True)[1].max() / 2
    for header in (each for each in used if each not in taken and not each.startswith("__")):
        key = "lr" if "lr" not in knobs and key_of(header) in ("base_lr", "hidden_lr") else key_of(header)
        is_outcome = not (key in _KEYS or _OF_THE_LOSS.fullmatch(key)) and (
            columns.is_metric(header) or metrics.kind_of(header)
        )
        if key in knobs or is_outcome or _INCIDENTAL.intersection(key.split("_")):
            continue
        cells = text_of(used[header])
        # A z-loss may be logged too, and then differs in every run.
        is_set = bool(_OF_THE_LOSS.fullmatch(key)) and cells.nunique() <= len(cells) / 2
        is_known = key == "weight_decay" or is_set or _SETTING.search(key)
        off = cells.str.fullmatch(OFF)
        if key == "clip" and off.all():
            knobs[key] = np.zeros(len(used))
        elif is_known and numbers.holds_numbers(used[header]) and not off.any():
            knobs[key] = column_of(runs, header)
            if re.search(r"(?i)pct|percent|%", header) and np.nanmax(knobs[key]) >= 1:
                knobs[key] = knobs[key] / 100
        elif 1 < cells.groupby(cell).nunique().max() <= most:
            choices[key] = header
    named = _in_the_names(runs, [*knobs, *choices])
    knobs = knobs | named if "lr" in knobs else named | knobs  # the rate leads
    if has_column(runs, "context") and int(np.fmax.reduce(knobs.get("batch_size", [0]))) in _SEQUENCES:
        knobs["batch_tokens"] = knobs.pop("batch_size") * column_of(runs, "context")
    return _with_floor_share(_with_warmup_share(runs, knobs, cell)), choices


def _with_floor_share(knobs: dict[str, Array]) -> dict[str, Array]:
    """A last rate that was swept as shares of the peak must move with the peak."""
    if not {"lr", "min_lr"} <= knobs.keys() or "min_lr_ratio" in knobs or not (knobs["lr"] > 0).all():
        return knobs
    shares = (knobs["min_lr"] / knobs["lr"]).round(4)
    if not 1 < pd.Series(shares).nunique() < pd.Series(knobs["min_lr"]).nunique():
        return knobs
    return {name: each for name, each in knobs.items() if name != "min_lr"} | {"min_lr_ratio": shares}


def _with_warmup_share(runs: Runs, knobs: dict[str, Array], cell: Array) -> dict[str, Array]:
    """A warm-up that is one share of every run was not swept, though the batch changes its steps."""
    steps = runs.tokens / knobs.get("batch_tokens", np.nan)
    steps = column_of(runs, "steps") if has_column(runs, "steps") else steps
    for key in knobs.keys() & {"warmup_steps", "warmup"}:
        shares = knobs[key] / steps
        varied = pd.Series(knobs[key]).groupby(cell).nunique().max() > 1
        known = np.isfinite(shares[np.isfinite(knobs[key])]).all()  # a blank batch hides a run's steps
        if varied and known and 0 < np.fmax.reduce(shares) < SAME_SHARE * np.fmin.reduce(shares):
            share = np.full(len(runs), float(f"{np.nanmedian(shares):.2g}"))
            return {name: each for name, each in knobs.items() if name != key} | {"warmup_ratio": share}
    return knobs


def _is_a_whole_grid(table: Any, knobs: list[str]) -> bool:
    """With each point once, so that nothing else was swept."""
    counts = table.groupby("cell")[knobs].nunique().clip(lower=1)
    crossed = (counts > 1).sum(axis=1).min() > 1 and not table.duplicated(["cell", *knobs]).any()
    return bool(crossed and (counts.prod(axis=1) == table.groupby("cell").size()).all())


def follows(table: Any, name: str, knobs: list[str]) -> bool:
    """Whether it only goes with the rate or the batch, as a final rate of a tenth of the peak does."""
    if name not in knobs and knobs[1:] and _is_a_whole_grid(table, knobs):
        return True
    if (
        name in ("batch_tokens", "batch_size", "weight_decay")
        or table.groupby("cell")[name].nunique().max() < 2
    ):
        return False
    for other in (each for each in ("lr", "batch_tokens", "batch_size") if each in knobs):
        if name in knobs:
            in_steps = other != "lr" and name.endswith("_steps")  # a larger batch takes fewer
            ratio = (table[name] * table[other] ** (1.0 if in_steps else -1.0)).groupby(table["cell"])
            if (ratio.max() <= 1.01 * ratio.min()).all():
                return True
        elif (
            alike := table.groupby(["cell", other])[name]
        ).nunique().max() == 1 and alike.size().median() > 1:
            return True
    return False
