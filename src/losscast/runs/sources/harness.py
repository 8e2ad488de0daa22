"""A results file of EleutherAI's lm-evaluation-harness, as one run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from losscast.cautions import caution
from losscast.runs.raw import Raw, from_records

NAME = "lm-evaluation-harness"
SAMPLES = "samples_"  # its files of single questions
# One measure stands for a task, the usual one first.
_SCORES = ("acc_norm", "acc", "exact_match", "pass@1", "pass_at_1", "f1", "prompt_level_strict_acc", "mcc")
_SCORES_OF_TEXT = ("em", "math_verify", "bleu", "chrf", "rougeL", "rouge1")
_PERCENTAGES = ("bleu", "chrf")


def is_results(value: Any) -> bool:
    results = value.get("results") if isinstance(value, dict) else None
    tasks = results.values() if isinstance(results, dict) else ()
    return any(isinstance(task, dict) and any("," in key for key in task) for task in tasks)


def _model_name(value: dict[str, Any], path: Path) -> str:
    """The harness writes OUT/MODEL/results_DATE.json. A file that was renamed has its own name."""
    if not path.stem.startswith("results"):
        return path.stem
    return str(value.get("model_name") or path.resolve().parent.name).rstrip("/")


def _protocol(value: dict[str, Any], task: str) -> str:
    """What must be the same for two scores of a task to compare. A group has its first subject's."""
    shots, config = (each if isinstance(each := value.get(key), dict) else {} for key in ("n-shot", "config"))
    subject = next(iter((value.get("group_subtasks") or {}).get(task) or [task]))
    said = [f"{shots.get(subject) or shots.get(task) or 0}-shot"]
    if limit := config.get("limit"):
        said.append(f"limit {limit}")
    if value.get("chat_template"):
        said.append("chat template")
    return ", ".join(said)


def read_results(value: dict[str, Any], path: Path, name: str, content: bytes) -> Raw:
    groups = value.get("group_subtasks") or {}
    parts = {
        task for group, tasks in groups.items() if len(value["results"].get(group, ())) > 2 for task in tasks
    }
    row: dict[str, Any] = {"name": _model_name(value, path)}
    unread = []
    for task, found in value["results"].items():
        if task in parts or not isinstance(found, dict):
            continue  # a group's score stands for its subjects
        first = {
            key.partition(",")[0]: key for key in reversed(found) if "," in key
        }  # of each measure's filters
        row[f"{task}_protocol"] = _protocol(value, task)
        if measure := next((each for each in _SCORES + _SCORES_OF_TEXT if each in first), None):
            column = f"{task}_{measure}" if measure in _SCORES[:3] else f"{task}_{measure}_score"
            error = found.get(first[measure].replace(",", "_stderr,", 1))
            score, scale = found[first[measure]], 100 if measure in _PERCENTAGES else 1
            row[column] = score / scale if isinstance(score, int | float) else score
            row[f"{column}_stderr"] = error / scale if isinstance(error, float) else None
        elif "bits_per_byte" in first:
            row[f"{task}_bpb"] = found[first["bits_per_byte"]]
        elif first:
            unread.append(task)
    notes = [caution("unread-results/tasks", tasks=unread)] if unread else []
    return replace(Raw.of(name, from_records([row], name), content, *notes), trainers=(NAME,))


def stacked(raws: list[Raw], name: str) -> Raw:
    """A row for each model. Its tasks may lie in several files, and the latest score of each counts."""
    rows: dict[str, dict[str, Any]] = {}
    for row in (dict(raw.frame.iloc[0]) for raw in raws):
        rows.setdefault(row["name"], {}).update(row)
    origins = tuple(origin for raw in raws for origin in raw.origins)
    return Raw(
        name,
        from_records(list(rows.values()), name),
        origins,
        tuple(dict.fromkeys(note for raw in raws for note in raw.cautions)),
        (NAME,),
    )
