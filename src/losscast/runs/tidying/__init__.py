"""Raw frames to one typed log: columns, units and derived quantities."""

from dataclasses import replace

from losscast.cautions import Caution, caution
from losscast.errors import InputError
from losscast.laws.published import EMBEDDINGS
from losscast.lazy import pd
from losscast.options import READING, FallbackText
from losscast.runs import columns, numbers, selection
from losscast.runs.log import CONVERTED, Log
from losscast.runs.options import KEEPABLE, KEPT, ReadOptions, several
from losscast.runs.raw import Raw
from losscast.runs.rows import ASSUMED
from losscast.runs.tidying.continuing import from_checkpoints
from losscast.runs.tidying.deriving import BY_PLAN
from losscast.runs.tidying.grids import as_runs
from losscast.runs.tidying.tidy import tidy

_LEAST_PERPLEXITY = 5
_FILLS = {"run_size": "params", "batch_tokens": "batch_tokens", "planned_tokens": "planned_tokens"}


def gather(raws: list[Raw], extras: list[Raw], options: ReadOptions) -> Log:
    """Every row of every input that `where` selects, with the columns of `extras`. It empties `raws`."""
    origins = tuple(origin for raw in (*raws, *extras) for origin in raw.origins)
    stepless = tuple(run for raw in raws for run in raw.stepless)
    unused = _unfit(options, [*raws, *extras])
    options = options._but(**dict.fromkeys(unused))
    raws[:] = [as_runs(raw, options) for raw in raws]
    beside = _side_by_side(raws, options)
    raws[:] = [raw for raw in raws if not any(raw is each for each, _ in beside)]
    for extra in (*(each for each, _ in beside), *extras):
        raws[:] = [selection.joined(raw, extra, options.name) for raw in raws]
    shown = [note for raw in raws for note in raw.shown][:1]
    log = _merged([tidy(raws.pop(0), options) for _ in range(len(raws))])
    table, cautions = log.table, [*shown, *(note for _, note in beside), *log.cautions]
    for header in columns.spelt(table.columns, KEPT):
        kept = " ".join(selection.text_of(table.pop(header)).unique()).split()
        options = options._but(keep=(*options.keep, *(check for check in kept if check in KEEPABLE)))
    aliases = {header: role for role, header in log.chosen.items()} | {log.loss_name: "loss"}
    for condition in options.conditions:
        subject = selection.subject_of(condition)
        filled = subject in aliases or any(
            table[each].notna().any() for each in columns.spelt(table, subject)
        )
        if isinstance(condition, FallbackText) and not filled:
            unused.append("where")
            continue
        if not (rows := selection.matching(table, condition, aliases, log.decimal)).any():
            raise InputError(f"No row meets `--where` {condition!r}. Loosen it.")
        if "step" not in table and (subject == "tokens" or columns.fits(subject, "replay")):
            rows = rows | (table["tokens"] == 0).to_numpy()  # a base as it was belongs with any of its runs
        cautions.append(caution("where", condition=condition, selected=rows.sum(), rows=len(rows)))
        if columns.fits(subject, "recipe") and not (rows.all() or options.several_losses):
            cautions.append(caution("one-recipe", header=subject))
        table = table[rows].reset_index(drop=True)
    unused += [
        f"{role}_unit"
        for role in columns.VARIABLES
        if role not in log.stated_units or columns.unit_of(log.chosen.get(role, ""))
    ]
    unused += [
        name
        for name, role in _FILLS.items()
        if ASSUMED + role not in table and (name, log.derived.get("tokens")) != ("planned_tokens", BY_PLAN)
    ]
    log = replace(
        log,
        table=table,
        unused=frozenset(unused),
        options=options,
        origins=origins,
        stepless=stepless,
        cautions=tuple(cautions),
    )
    return from_checkpoints(log)


def _unfit(options: ReadOptions, raws: list[Raw]) -> list[str]:
    """The project's defaults that name no column here, or that the cells belie."""
    headers, unfit = [header for raw in raws for header in raw.frame], []
    for name in (name for name, flag in READING.items() if flag.shape == "COL"):
        wanted = [each for each in several(getattr(options, name)) if isinstance(each, FallbackText)]
        try:
            columns.find_all(headers, (part.strip() for each in wanted for part in each.split("+")), name)
        except InputError:
            unfit.append(name)
    if isinstance(options.decimal, FallbackText):
        cells = (raw.frame[header] for raw in raws for header in raw.frame.columns[:50])
        if numbers.decimal_mark(cells) in (".", ","):
            unfit.append("decimal")
    if isinstance(options.perplexity, FallbackText):
        cells = (
            raw.frame[each] for raw in raws for each in raw.frame if columns.has_loss([each], options.losses)
        )
        if any((numbers.parse(each, options.decimal or ".") < _LEAST_PERPLEXITY).any() for each in cells):
            unfit.append("perplexity")
    return unfit


def _side_by_side(raws: list[Raw], options: ReadOptions) -> list[tuple[Raw, Caution]]:
    """The inputs with no loss, where a shared key makes them further columns of those that have one."""
    measured = [raw for raw in raws if columns.has_loss(raw.frame.columns, options.losses)]
    found = []
    for raw in (raw for raw in raws if measured and not any(raw is each for each in measured)):
        if all(keys := [selection.shared_keys(each, raw) for each in measured]):
            key = keys[0][0]
            listed = {
                name for each in measured if key in each.frame for name in selection.text_of(each.frame[key])
            }
            unmatched = [name for name in selection.text_of(raw.frame[key]) if name not in listed]
            entry = "joined/unmatched" if unmatched else "joined"
            found.append((raw, caution(entry, unmatched, name=raw.name, key=key)))
    return found


def _merged(parts: list[Log]) -> Log:
    conventions = set().union(*(part.embeddings for part in parts))
    if len(conventions) > 1:
        said = " and others ".join(EMBEDDINGS[name] for name in sorted(conventions))
        raise InputError(
            f"Some sizes {said}. Recount them one way (`losscast count` gives both), or pass `--embeddings` "
            "if they do agree. [embeddings]"
        )
    cautions = [caution for part in parts for caution in part.cautions]
    table = pd.concat([part.table for part in parts], ignore_index=True)
    # A log that has yet to validate offers its training loss, which the others have too and passed over.
    names = {part.loss_name for part in parts}
    first = next((part for part in parts if names <= {part.loss_name, *part.headers}), None)
    if len(names) > 1:
        kept = CONVERTED + (first or parts[0]).loss_name
        loss = table[kept] if first and kept in table else table["loss"]
        table = table.drop(columns=[each for each in table if each.startswith(CONVERTED)]).assign(
            **{"loss": loss, kept: loss}
        )
        if first is None:
            cautions.append(caution("maybe-mixed/loss-names", losses=sorted(names)))
    return replace(
        first or parts[0],
        table=table,
        chosen={role: header for part in reversed(parts) for role, header in part.chosen.items()},
        derived={role: how for part in reversed(parts) for role, how in part.derived.items()},
        stated_units=set.intersection(*(part.stated_units for part in parts)),
        embeddings=conventions,
        traps=frozenset().union(*(part.traps for part in parts)),
        trainers=tuple(dict.fromkeys(name for part in parts for name in part.trainers)),
        cautions=tuple(dict.fromkeys(cautions)),
    )
