"""Which column holds what, judged from the words of its header."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from losscast.cautions import listing
from losscast.errors import InputError
from losscast.units import MULTIPLIERS

TIDY = ("name", "params", "tokens", "flops", "loss")
VARIABLES = ("params", "tokens", "flops")
COUNTS = ("total_params", "planned_tokens", "unique_tokens", "batch_tokens")
LESSER = ("step", "steps", "samples", "batch_size", "context", "lr", "rate", "epochs", "accumulation")
MESSAGES = ("message", "msg", "log", "textpayload")  # a logger's keys for what a job printed
MOST_ON_A_DEVICE = 32  # sequences; a larger bare batch_size may be the whole batch
SETTINGS = ("lr", "batch_tokens", "batch_size", "setting")
_TUNED = (*SETTINGS, "optimizer", "schedule", "weight_decay", "recipe")
RECIPE = ("recipe", "evaluation", "tokenizer")  # runs that differ in these belong to different laws


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _phrases(*phrases: str) -> frozenset[str]:
    return frozenset(phrase.replace(" ", "") for phrase in phrases)


@dataclass(frozen=True)
class Role:
    """A header fits if it is one of `phrases`, or holds a keyword and otherwise only `allowed` words."""

    phrases: frozenset[str] = frozenset()
    keywords: frozenset[str] = frozenset()
    allowed: frozenset[str] = frozenset()


_COUNTING = word_set("n num number of count total in model final config summary")
_TRAINING = _COUNTING | word_set("train training trained trainer throughput")
EMBEDDING = word_set("embedding embeddings embed embeds emb embd nonembedding nonembed nonemb")
_WITHOUT = word_set("non no without excl excluding nonembedding nonembed nonemb")
_FLOP_UNITS = word_set("gflops tflops pflops petaflops eflops exaflops zflops pfdays")
_PERPLEXITY = word_set("ppl perplexity")
_LOSS = _PERPLEXITY | word_set("loss nll ce xent crossentropy bpb bpc")
_NOT_LOSS = word_set(
    "scale z aux std sd stderr weight coef fn function type predicted forecast delta unused interval "
    "tensorboard"
)
_TRAINED = _LOSS | word_set("train training lm main total")
_AUXILIARY = word_set("balance balancing lb router moe mtp kl reg sop best min max downstream")
_VALIDATION = word_set("eval evaluation val valid validation validate test dev heldout")
# A config's other sections have settings of the same names, such as `eval.seq_len` and `warmup.steps`.
_OF_TRAINING = word_set("batch_size micro_batch batch_tokens context steps")
_NOT_TRAINING = _VALIDATION | word_set(
    "warmup cooldown generation generate inference sampling save logging profiler profiling checkpoint"
)
_RATES = word_set(
    "per sec second s rate ratio tps batch norm include eval val validation id ids unique bytes chars "
    "word words"
)
_SCORES = word_set("acc accuracy score f1 em")
_WEIGHT = re.compile(
    r"(?i)(?:weights?|w|mix|mixture|share)[_./: -]+(?!decay|init|tying)(.+)|(?!.*(?:loss|aux))(.+?)[_./ "
    r"-]weight"
)
_OPTIMIZER = _phrases("optimizer", "optimiser", "optim", "opt")
_OF_BASES = word_set("pretrain pretraining pretrained pt base trunk checkpoint init start")
_OF_CONTINUING = word_set(
    "anneal annealing branch cpt continued continual midtrain midtraining adaptation additional added"
)
_OLD = word_set("old general original base pretrain pretraining replay source retain forgetting english en")
_SHARES = word_set("ratio share frac fraction pct percent percentage rate proportion weight")
_A_TOKEN = ("per token", "token", "per tok", "tok")
_MAGNITUDES = frozenset(word for word in MULTIPLIERS if word)

ROLES = {
    "params": Role(
        _phrases("n", "size", "model size", "nparams", "numparams", "model size params", "n total", "nt"),
        word_set("params param parameters parameter"),
        _COUNTING | EMBEDDING | _WITHOUT | word_set("with incl including trainable throughput"),
    ),
    "active_params": Role(
        _phrases("na", "n act", "nactive"),
        word_set("active activated"),
        _COUNTING | EMBEDDING | _WITHOUT | word_set("params param parameters parameter size per token"),
    ),
    "planned_tokens": Role(
        _phrases("planned tokens", "max tokens", "target tokens", "tokens planned", "max train tokens")
        | _phrases("tokens target", "token budget", "tokens budget", "budget tokens")
    ),
    "experts": Role(
        _phrases(
            "experts", "num experts", "n experts", "num local experts", "n routed experts", "moe num experts"
        )
    ),
    "tokens": Role(
        _phrases("d", "ntokens", "data size", "dataset size", "token budget")
        | _phrases("tokens at eval", "tokens at checkpoint", "tokens reached", "current tokens"),
        word_set("tokens token toks"),
        _TRAINING
        | word_set("seen consumed processed input data dataset on cumulative so far done completed actual"),
    ),
    "flops": Role(
        _phrases("c", "pf days", "budget"),
        _FLOP_UNITS | word_set("flops flop flos compute"),
        _TRAINING | word_set("budget cumulative pf days"),
    ),
    "name": Role(_phrases("name", "run", "run name", "mlflow run name", "display name", "exp name")),
    "id": Role(_phrases("run id")),
    "label": Role(_phrases("id", "model", "model name", "experiment", "label", "job name")),
    "step": Role(
        _phrases("step", "global step", "train step", "training step", "iteration", "iter", "iter num")
        | _phrases("current steps", "current step")
    ),
    "steps": Role(
        keywords=word_set("steps iters iterations"), allowed=_TRAINING | word_set("max planned target")
    ),
    "steps_done": Role(
        _phrases("steps done", "steps completed", "completed steps", "steps run", "steps reached")
        | _phrases("last step", "final step", "actual steps", "eval step", "checkpoint step")
        | _phrases("steps to target", "step at eval", "steps at eval", "at step", "steps so far")
        | _phrases("training iteration", "iterations since restore")
    ),
    "batch_tokens": Role(
        _phrases(
            "batch tokens", "batch size in tokens", "batch size tokens", "tokens per step", "tokens per batch"
        )
    ),
    "batch_size": Role(
        _phrases("batch size", "batch", "bs", "global batch size", "train batch size")
        | _phrases("global batch", "global train batch size", "gbs")
        | _phrases(
            *(
                f"{batch} {unit}"
                for batch in ("batch", "batch size", "global batch", "global batch size", "bs", "gbs")
                for unit in ("seqs", "seq", "sequences", "samples", "examples")
            )
        )
    ),
    "micro_batch": Role(
        _phrases("micro batch size", "micro batch", "mbs", "local batch size", "device batch size")
        | _phrases("per device batch size", "per device train batch size", "batch size per gpu")
    ),
    "sharding": Role(
        _phrases("tp", "pp", "cp", "tp size", "pp size", "cp size")
        | _phrases(
            *(
                f"{kind} parallel {size}"
                for kind in ("tensor", "pipeline", "context", "model", "tensor model", "pipeline model")
                for size in ("", "size", "degree")
            )
        )
    ),
    "context": Role(
        _phrases(
            "context",
            "context length",
            "seq len",
            "seq length",
            "sequence length",
            "max seq len",
            "block size",
        )
        | _phrases("max seq length", "max sequence length", "context len", "ctx len", "n ctx")
        | _phrases("ctx", "seqlen", "context window", "context size", "max length")
    ),
    "accumulation": Role(
        _phrases("gradient accumulation steps", "grad accum", "accumulate grad batches")
        | _phrases("grad accum steps", "accumulation steps", "gradient accumulation")
    ),
    "lr": Role(
        _phrases(
            "lr", "learning rate", "peak lr", "max lr", "lr peak", "learning rate peak", "peak learning rate"
        )
    ),
    "setting": Role(_phrases("weight decay", "wd", "warmup", "warmup steps", "beta 1", "beta 2", "dropout")),
    "ratio": Role(_phrases("tokens per param", "tokens per parameter", "tokens param", "tpp", "d n")),
    "unique_tokens": Role(_phrases("unique tokens")),
    "epochs": Role(_phrases("epochs", "num epochs", "n epochs")),
    "samples": Role(_phrases("consumed samples")),
    "seed": Role(_phrases("seed", "random seed")),
    "split": Role(_phrases("split", "phase", "mode", "stage", "set", "subset", "type", "kind")),
    "note": Role(
        _phrases("note", "notes", "comment", "comments", "remark", "remarks", "outcome", "progress")
        | _phrases("result", "stop reason", "end reason", "exit reason")
    ),
    "tag": Role(_phrases("tag", "tags", "group", "role", "job type")),
    "status": Role(
        _phrases("state", "status"), word_set("state status"), word_set("job run slurm training final end")
    ),
    "optimizer": Role(
        _OPTIMIZER
        | _phrases(
            *(f"{one} {kind}" for one in _OPTIMIZER for kind in ("name", "type", "class path", "target"))
        )
    ),
    "schedule": Role(
        _phrases(
            "schedule", "lr schedule", "scheduler", "lr scheduler", "lr scheduler type", "lr decay style"
        )
        | _phrases("scheduler name", "scheduler type", "schedule name", "schedule type", "lr scheduler name")
        | _phrases("decay type", "lr decay type", "decay style", "sched", "lr sched")
    ),
    "min_lr": Role(_phrases("min lr")),
    "decay_steps": Role(_phrases("lr decay iters")),
    "weight_decay": Role(_phrases("weight decay", "wd")),
    "checkpoint": Role(
        _phrases("init from", "base model", "resume from", "pretrained", "trunk", "initial load path")
        | _phrases("model name or path", "pretrained model name or path")
        | _phrases(
            "resumed from",
            "initialized from",
            "initialised from",
            "start from",
            "started from",
            "starts from",
            "warm start",
            "warm start from",
        )
        | _phrases(
            *(
                f"{when} {what}"
                for when in ("init", "initial", "start", "starting", "pretrained")
                for what in ("checkpoint", "ckpt", "weights")
            )
        )
    ),
    "base_tokens": Role(
        _phrases(*(f"{each} tokens" for each in (*_OF_BASES, "base model", "pre training", "pre train")))
    ),
    "added_tokens": Role(_phrases(*(f"{each} tokens" for each in _OF_CONTINUING))),
    "replay": Role(keywords=word_set("replay"), allowed=_SHARES | word_set("data old of")),
    "parent": Role(
        _phrases(
            "parent",
            "parent run",
            "parent id",
            "parent commit",
            "parent recipe",
            "parent name",
            "based on",
            "built on",
            "builds on",
            "on top of",
            "derived from",
            "forked from",
            "compared to",
            "relative to",
            "base",
            "base run",
            "vs",
            "against",
        )
    ),
    "chip": Role(
        keywords=word_set(
            "gpu gpus chip chips device devices accelerator accelerators hardware hw tpu tpus world ngpu "
            "ngpus"
        ),
        allowed=word_set("n num number of count total type kind name model size used config x nodes"),
    ),
    "site": Role(
        _phrases("cluster", "machine", "partition", "site", "system", "platform", "provider", "queue")
        | _phrases("instance", "instance type", "node type", "machine type", "infra", "cloud")
    ),
    "chips": Role(_phrases("world size", "gpus", "num gpus", "n gpus", "num devices")),
    "chips_per_node": Role(_phrases("devices", "gpus per node", "nproc per node", "devices per node")),
    "nodes": Role(_phrases("nodes", "num nodes", "n nodes", "nnodes")),
    "bytes_per_token": Role(
        _phrases("bpt", *(f"{unit} {each}" for unit in ("bytes", "chars", "characters") for each in _A_TOKEN))
    ),
    "fertility": Role(
        _phrases(
            "fertility", *(f"{each} {unit}" for each in ("tokens", "tok") for unit in ("per word", "word"))
        )
    ),
    "embeddings": Role(_phrases("embeddings")),
    "evaluation": Role(_phrases("validation set", "eval set", "val set", "eval dataset", "eval data")),
    "tokenizer": Role(_phrases("tokenizer", "tokenizer name", "tokeniser")),
    "vocab": Role(_phrases("vocab", "vocab size")),
    "recipe": Role(
        _phrases(
            "corpus", "dataset", "dataset name", "data", "data mix", "mixture", "train data", "train set"
        )
        | _phrases("corpus hash", "recipe", "architecture", "arch", "model type", "model family")
        | _phrases("data version", "dataset version", "corpus version", "recipe version")
        | _OPTIMIZER
    ),
}
_KEYWORDS = _LOSS.union(_FLOP_UNITS, *(role.keywords for role in ROLES.values()))
_PHRASE = re.compile("|".join({"bitsperbyte", *(p for r in ROLES.values() for p in r.phrases if len(p) > 1)}))


@lru_cache(maxsize=65536)
def words(header: str) -> tuple[str, ...]:
    # MLflow's `params.` prefix marks a hyperparameter, not a model size.
    header = re.sub(r"^(params|metrics|tags)\.(?=.)", "", unicodedata.normalize("NFKC", header[:300]).strip())
    header = re.sub(r"(?i)flops", "flops", header)
    header = re.sub(
        r"(?i)(?<=.)[(,]? ?(mean|avg)? ?(\u00b1|\+/-) ?(std\w*|s\.?[de]\.?m?)\)?$", "", header
    )  # in its cells
    header = re.sub(r"(?i)cross.?entropy", " crossentropy ", re.sub(r"(?i)pf.?days?", "pfdays", header))
    header = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", re.sub(r"(?i)h[eo]ld.?out", "heldout", header))
    return tuple(re.findall(r"[^\W_]+", header.lower()))


def _is_unit(word: str) -> bool:
    return word in _MAGNITUDES or re.fullmatch(r"x?1e\d\d?", word) is not None


def unit_of(header: str) -> float | None:
    """The multiplier that a header states, as in `Params (M)` or `total_gflops`."""
    if power := re.search(r"10\^(\d\d?)\b", header):
        return float(f"1e{power[1]}")
    units = [word for word in words(header) if _is_unit(word)]
    return (MULTIPLIERS.get(units[-1]) or float(units[-1].lstrip("x"))) if units else None


@lru_cache(maxsize=1 << 18)
def fits(header: str, role: str) -> bool:
    found = words(re.sub(r"(?i)x? ?10\^\d\d?", "", header))
    if role == "loss":
        spelled = "".join(found) in ("l", "bitsperbyte", "valloss", "evalloss", "trainloss")
        return spelled or (bool(_LOSS.intersection(found)) and not _NOT_LOSS.intersection(found))
    rule = ROLES[role]
    if role in _TUNED and found[:1] == ("params",):  # as Optuna exports them
        found = found[1:]
    if (
        role == "flops"
        and set(found) & _FLOP_UNITS
        and set(found) <= _FLOP_UNITS | word_set("throughput train")
    ):
        return "pfdays" in found or found == ("exaflops",)  # a bare "TFLOPs" is usually a speed
    bare = [word for word in found if word in rule.keywords or not (_is_unit(word) or word == "in")]
    spellings = {"".join(found), "".join(bare)}
    if role in _OF_TRAINING and _NOT_TRAINING.intersection(found):
        return False
    if role == "step" and _RATES.union(["ms", "time", "seconds", "tokens"]).intersection(found):  # ms/step
        return False
    if role == "active_params" and len(bare) == 1 and bare[0] in rule.keywords:
        return unit_of(header) is not None  # a bare `active` may be a flag
    if role not in (*VARIABLES, "active_params", "name", "id", "label"):
        spellings.add("".join(words(re.split(r"[./]", header)[-1])))
    elif role in VARIABLES:  # `N (params)`, `Tokens D`
        bare = [word for word in bare if len(word) > 1 or word not in rule.phrases]
    keyed = bool(rule.keywords.intersection(bare)) and set(bare) <= rule.keywords | rule.allowed
    if role == "params" and EMBEDDING.intersection(bare):
        keyed = keyed and bool((_WITHOUT | word_set("with incl including")).intersection(bare))
    return keyed or bool(spellings & rule.phrases)


@lru_cache(maxsize=65536)
def _may_fit(header: str) -> bool:
    """A quick no for most of a wide table's headers: every role needs one of its own words."""
    found = words(header)
    spelled = "".join(found)
    return len(spelled) < 12 or bool(_KEYWORDS.intersection(found)) or _PHRASE.search(spelled) is not None


def candidates(headers: Iterable[str], role: str) -> list[str]:
    return [header for header in headers if _may_fit(header) and fits(header, role)]


def mentions(header: str, role: str) -> bool:
    """Whether a header that fits no role might still hold this count, and is not a rate or a ratio."""
    found = set(words(header))
    related = ROLES[role].keywords | (word_set("weights") if role == "params" else word_set("tok"))
    return bool(found & related) and not found & _RATES


def is_metric(header: str) -> bool:
    return fits(header, "loss") or bool(_SCORES.intersection(words(header)))


def is_held_out(header: str) -> bool:
    return bool(_VALIDATION.intersection(words(header)))


def split_of(header: str) -> str | None:
    """The data that a header says its loss was measured on."""
    if is_held_out(header):
        return "validation"
    return "training" if {"train", "training"}.intersection(words(header)) else None


def is_of_old_data(header: str) -> bool:
    """By the names that people give to what a run from a checkpoint should not forget."""
    return bool(_OLD.intersection(words(header)))


def is_auxiliary(header: str) -> bool:
    """A loss that adds little to the one that is trained, or moves for reasons of its own."""
    return bool(_AUXILIARY.intersection(words(header)))


def is_best_seen(header: str) -> bool:
    return bool({"best", "min"}.intersection(words(header)))


def is_perplexity(header: str) -> bool:
    return bool(_PERPLEXITY.intersection(words(header))) and "log" not in words(header)


def kind_of_loss(header: str) -> dict[str, str]:
    """What a loss column's header says of its unit and of the data that it was measured on."""
    found = set(words(header))
    said = {"unit": "bits a byte" if found & word_set("bpb bpc bits") else "nats a token"}
    return said | ({"split": split} if (split := split_of(header)) else {})


def embeddings_of(header: str) -> str | None:
    found = set(words(header))
    if found & EMBEDDING:
        return "excluded" if found & _WITHOUT else "included"
    return "included" if "total" in found else None


def spelt(headers: Iterable[str], wanted: str) -> list[str]:
    """The headers that differ from `wanted` only in case and punctuation."""
    alike = (each for each in headers if words(each) == words(wanted) or each.lower() == wanted.lower())
    return [header for header in alike if not header.startswith("__")]


def _bare(header: str) -> str:
    """`HellaSwag (%)` and `hellaswag_acc` name one benchmark."""
    return re.sub(r"(acc(uracy|norm)?|score)$", "", re.sub(r"[\W_]", "", header.lower()))


def find(headers: Iterable[str], wanted: str, flag: str) -> str:
    """The header that the user named, in any letter case."""
    headers = [header for header in headers if not header.startswith("__")]
    if wanted in headers:
        return wanted
    alike = spelt(headers, wanted) or [each for each in headers if _bare(each) == _bare(wanted) != ""]
    if len(alike) != 1:
        raise InputError(f"`{flag}`: there is no column {wanted!r}. The columns are: {listing(headers, 40)}.")
    return alike[0]


def is_message(header: object) -> bool:
    return str(header).strip(" @").lower() in MESSAGES


def has_loss(headers: Iterable[str], wanted: Iterable[str]) -> bool:
    headers = list(map(str, headers))
    named = (
        fnmatchcase(header.lower(), each.lower()) for each in wanted if each != "*" for header in headers
    )
    return bool(candidates(headers, "loss") or set(wanted) & set(headers)) or any(named)


def preferred_losses(found: list[str]) -> list[str]:
    """Validation beats test and training, a loss a perplexity, and a plain `loss` its variants."""
    held_out = [header for header in found if is_held_out(header)]
    if any(set(words(header)) <= _TRAINED for header in found):  # or `moe_loss` may be one model's
        found = [header for header in found if not is_auxiliary(header) or is_best_seen(header)]
    found = held_out or [header for header in found if "train" not in "".join(words(header))] or found
    found = [header for header in found if "test" not in words(header)] or found
    found = [header for header in found if not is_perplexity(header)] or found
    found = [header for header in found if not is_best_seen(header)] or found
    return [header for header in found if words(header) == ("loss",)] or found


def _in_one_unit(found: list[str]) -> list[str]:
    return [each for each in found if kind_of_loss(each)["unit"] == "nats a token"] or found


def of_no_set(found: list[str]) -> list[str]:
    """The losses that are of no validation set in particular, and in one unit."""
    plain = _VALIDATION | _LOSS | word_set("macro avg average mean overall total final train training")
    return [each for each in _in_one_unit(found) if set(words(each)) <= plain]


def overall_losses(found: list[str]) -> list[str]:
    """The one that is of no set in particular, or else all of those in one unit."""
    overall = sorted(of_no_set(found), key=lambda each: ("final" not in words(each), len(words(each)), each))
    return overall[:1] or _in_one_unit(found)


def find_all(headers: Iterable[str], wanted: Iterable[str], flag: str) -> list[str]:
    """The headers that the user named, each by itself or by a pattern such as `loss_*`."""
    headers, found = [header for header in headers if not header.startswith("__")], []
    for each in wanted:
        is_pattern = each not in headers and bool({"*", "?"} & set(each))
        matches = (
            [header for header in headers if fnmatchcase(header.lower(), each.lower())] if is_pattern else []
        )
        found += matches or [find(headers, each, flag)]
    return list(dict.fromkeys(found))


def every_loss(headers: Iterable[str]) -> list[str]:
    """One loss for each validation set, without an overall one that stands beside them."""
    headers = list(headers)
    found = [each for each in headers if re.match(r"(?i)loss[_./ ](?!(scale|fn|function|weight)$)", each)]
    found = found if len(found) > 1 else candidates(headers, "loss")
    found = (
        [each for each in found if is_held_out(each)]
        or [each for each in found if "train" not in words(each)]
        or found
    )
    found = [each for each in found if not is_perplexity(each)] or found
    return [each for each in found if set(words(each)) - _VALIDATION - {"loss", "macro"}] or found


def domains_in(headers: Iterable[object]) -> dict[str, str]:
    """Each domain's column."""
    found = {
        match[1] or match[2]: header
        for header in map(str, headers)
        if (match := _WEIGHT.fullmatch(header.strip()))
    }
    return found if len(found) > 1 else {}
