"""Whether two changes fill the same place in a recipe, so that only one can be taken."""

import re

from losscast.comparing.names import words_of
from losscast.comparing.tokenizers import differ, token_length
from losscast.runs import columns
from losscast.runs.columns import word_set
from losscast.runs.record import Run
from losscast.units import read_number

# A recipe has one of each.
_PLACES = {
    "optimiser": "adam adamw adammini nadam nadamw adan adafactor ademamix sgd lamb lion sophia soap shampoo "
    "muon normuon dion scion mars kron psgd prodigy adagrad adadelta adabelief rmsprop lars novograd "
    "signum kfac splus apollo galore ranger",
    "corpus": "c4 fineweb dclm pile redpajama rpj slimpajama dolma refinedweb nemotron openwebtext owt comma "
    "climbmix smollm txt360 zyda culturax hplt oscar ultrafineweb crawl commoncrawl",
    "schedule": "cosine wsd trapezoid trapezoidal schedulefree onecycle invsqrt lineardecay "
    "linearschedule linearlr lineartozero constantlr warmupstabledecay d2z decaytozero",
    "parametrisation": "mup umup completep",
    "activation": "swish mish polynorm polyrelu",
    "normaliser": "rmsnorm layernorm dyt",
    "norm placement": "prenorm postnorm preln postln periln sandwich",
    "positions": "rope alibi nope sinusoidal learnedpos learnedpositions kerple",
    "precision": "fp4 nvfp4 mxfp4 fp8 mxfp8 fp16 bf16 fp32 int8",
    "attention": "mha gqa mqa mla",
    "shape": "deep deeper wide wider shallow shallower narrow narrower thin thinner",
    "initialiser": "xavier kaiming glorot lecun orthogonalinit",
    "tokenizer": "bpe unigram sentencepiece tiktoken wordpiece superbpe",
    "preference loss": "dpo kto orpo simpo ipo cpo ppo grpo rloo dapo gspo",
    "adapter": "lora qlora dora",
    "mixer": "mamba rwkv xlstm deltanet gla retnet",
}
_PLACE_OF = {word: place for place, words in _PLACES.items() for word in words.split()}
# New ones are named after the old.
_FAMILIES = {"activation": r"\w*([eg]|si)lu", "optimiser": r"\w*(adamw?|muon|shampoo)\w{0,3}"}
# A heading or a category that says which place the changes under it fill.
_CATEGORY = re.compile(
    r"(?i)\W*(optimi[sz]er|activation|(lr |learning.rate )?schedul(e|er)|corpus|corpora|data ?set|"
    r"tokeni[sz]er|(positions?|pos\w*[ _-]?(enc|emb)\w*))s?( (function|choice|ablation|sweep|variant)s?)?\W*"
)
# Other columns of which a recipe has one value.
_NUMBERED = re.compile(
    r"(n|num)?(hidden|attention|kv)?(layers?|heads?)|depth|width|dmodel|hiddensize|nembd|headdim|"
    r"rope(theta|base)|(grad)?clip|(adam)?eps(ilon)?|init(std|scale)|window(size)?|zloss(weight|coef)"
)
_CHOSEN = re.compile(r"(norm|act|attn|attention|init|mlp|ffn)(type|fn)?|normali[sz]ation|precision|dtype|tok")
_TWEAKS = word_set(
    "beta eps epsilon lr wd decay warmup warm cooldown floor clip clipping momentum nesterov ema average "
    "averaging cautious mup theta base partial scaling dedup deduped filter filtered shuffle packing dropout"
)
_FILLERS = word_set(
    "use switch to with opt optimizer optimiser data corpus dataset edu cc v schedule lr decay mlp ffn act "
    "activation norm attention attn precision training tuned new pos emb embeddings squared baseline zero "
    "swap for replace by instead of from change"
)
_DECAYS = word_set("linear constant sqrt rsqrt exponential exp polynomial quadratic multistep")
_OF_A_DECAY = word_set(
    "lr decay to zero schedule cooldown cool down anneal annealing shape inverse inv minus"
)
_SHORT = {
    "bs": r"((global|total)[ _-]?)?batch([ _-]?size)?|bsz|gbs",
    "lr": r"learning[ _-]?rate",
    "tied": r"(un)?tie[ds]?",
    "norm": r"(layer|rms)[ _-]?norm",
    "wd": r"weight[ _-]?decay",
    "heads": r"(n|num)[ _-]?heads|head[ _-]?(dim|size)",
    "ctx": r"(seq(uence)?|ctx|context)([ _-]?len(gth)?)?",
}
# What is done to a corpus. A recipe can take one of each.
_TREATMENT = re.compile(
    r"(?i)\W*(?:(?:add|more|minhash|exact|fuzzy|semantic|near|quality|edu|pii|url|toxicity|lang\w*|"
    r"perplexity|ppl|doc\w*|new|better|global|strict\w*|strong\w*|aggressive|classifier|toxic|no|w/o)[\W_]*)*"
    r"(de-?dup|filter|scrub|decontam|shuffl|pack)\w*(?:[\W\d_]|v\d|new|strict\w*|minhash|fuzzy|exact|top)*"
)
_EXPERTS = re.compile(r"(?i)(?=.*(moe|expert))(?=.*\d)(moe|experts?|top|active|of|[ekx]|[\W\d_])+")
_WHOLE = word_set("all everything combined combo")  # such a recipe already holds the others
# A model may mix precisions or kinds of attention, and a name may say `deep` of anything.
_MIXABLE = ("precision", "attention", "shape")
_DEGREES = word_set(
    "high higher low lower large larger small smaller big bigger long longer short shorter more less fewer "
    "half double x k m b no up down increase decrease raise reduce to with without w o add remove"
)
# A column with such a header lists changes of any kind. Any other holds the values of one setting.
_OF_ANY_CHANGE = word_set(
    "recipe recipes change changes variant ablation experiment exp run name model description desc method "
    "config configuration setting setup treatment arm label id tag group idea note notes intervention "
    "technique trial condition modification checkpoint what branch commit feature tweak"
)


def _place_of(word: str) -> str | None:
    return _PLACE_OF.get(word) or next(
        (place for place, each in _FAMILIES.items() if re.fullmatch(each, word)), None
    )


def _choices(name: str) -> tuple[set[str], set[str]]:
    """The choices that a name holds, and its other words."""
    spelt, chosen, rest = re.findall(r"[a-z]+\d*", name.lower()), set[str](), set[str]()
    while spelt:
        length = next((count for count in (3, 2, 1) if "".join(spelt[:count]) in _PLACE_OF), 0)
        word = "".join(spelt[:length]) or spelt[0].rstrip("0123456789")
        (chosen if _place_of(word) else rest).add(word)
        spelt = spelt[max(length, 1) :]
    if {"attention", "attn"} & rest:  # cosine attention is no schedule
        chosen = {each for each in chosen if _place_of(each) in ("attention", "mixer")}
    return chosen, rest


def _place(name: str) -> str | None:
    """Of a name that is nothing but one choice. `muon warm-up` changes Muon, and is no other optimiser."""
    chosen, rest = _choices(name)
    places = {_place_of(each) for each in chosen}
    if places <= {"schedule"} and rest <= _DECAYS | _OF_A_DECAY and (chosen or rest & _DECAYS):
        return "schedule"
    return places.pop() if len(places) == 1 and rest <= _FILLERS | _DEGREES | {"e"} else None


def _clash(first: str, second: str) -> bool:
    """Whether they name different choices for one place, whatever else they say."""
    one, other = _choices(first)[0], _choices(second)[0]
    own, its = ({_place_of(each) for each in words} for words in (one - other, other - one))
    return bool((own & its).difference(_MIXABLE))


def is_corpus(name: str) -> bool:
    return any(_place_of(each) == "corpus" for each in _choices(name)[0])


def is_known_choice(name: str) -> bool:
    return bool(_choices(name)[0])


def is_variant(name: str, of: str) -> bool:
    """As `muon_v2` is of `muon`."""
    return name != of and words_of(name)[: len(words_of(of))] == words_of(of)


def _stem(name: str) -> list[str]:
    """Without the amounts: `lr-3e-4` and `higher lr` are both about lr."""
    for short, spelt in _SHORT.items():
        name = re.sub(rf"(?i)(?<![a-z])(?:{spelt})(?![a-z])", short, name)
    return sorted(word for word in words_of(name) if not word[0].isdigit() and word not in _DEGREES)


def _prefix(name: str) -> str | None:
    """The setting in `data=fineweb`, `optimizer: muon` or `corpus-b`."""
    match = re.match(
        r"(?i)\W*(?:([\w ./-]+?) ?[=:] ?\S|"
        r"(corpus|dataset|optimi[sz]er|opt|tokeni[sz]er|tok|mix|mixture)[\s_-])",
        name,
    )
    if not match and re.search(r"(?i)(?<![a-z])(tok|tokeni[sz]er|vocab)\W*$", name):
        return "tokenizer"
    if not match and len(re.findall(r"\d ?%", name)) > 1:  # shares of a mixture
        return "mix"
    if not match and _EXPERTS.fullmatch(name):
        return "experts"
    return (match[1] or match[2]).lower() if match else None


def _settings(run: Run) -> dict[str, object]:
    named = {
        each: run.labels[each].casefold()
        for role in ("recipe", "optimizer", "schedule", "tokenizer")
        for each in columns.candidates(run.labels, role)
    }
    found: dict[str, object] = {
        each: text for each, text in named.items() if columns.words(each) != ("recipe",)
    }
    for header, text in run.labels.items():
        if _NUMBERED.fullmatch("".join(columns.words(header))) or any(
            columns.fits(header, role) for role in ("setting", "vocab", "bytes_per_token")
        ):
            found[header] = read_number(text.replace(",", ""))
        elif _CATEGORY.fullmatch(header) or _CHOSEN.fullmatch("".join(columns.words(header))):
            found[header] = text.casefold()
    stated = ("weight_decay", "lr", "batch_tokens", "context")
    return found | {name: getattr(run.stated, name) for name in stated}


def _of_one_category(first: str, second: str, runs: tuple[Run, Run, Run]) -> bool:
    """Two bare names that the table files under `optimizer` or the like. `beta2 0.95` only tunes one."""
    shared = (
        text
        for header, text in runs[0].labels.items()
        if text.casefold() == runs[1].labels.get(header, "").casefold()
    )
    if not any(map(_CATEGORY.fullmatch, shared)):
        return False
    return all(
        _place(name) or (len(words := words_of(name)) < 4 and not (_TWEAKS | _DEGREES).intersection(words))
        for name in (first, second)
    )


def _undoes(first: str, second: str) -> bool:
    """As `no bias` does `qkv bias`."""
    word, *removed = words_of(first) or [""]
    return word in ("no", "remove", "without", "drop") and bool(removed) and {*removed} <= {*words_of(second)}


def _sets_it_otherwise(first: str, second: str) -> bool:
    """As `lr2e-3-beta2-0.95` does what `lr6e-4` sets."""
    own, its = (set(re.findall(r"[a-z]+\d[\d.]*(?:e-?\d+)?", each.lower())) for each in (first, second))
    keys = ({re.sub(r"\d.*", "", each) for each in amounts} for amounts in (own - its, its - own))
    return bool(set.intersection(*keys)) and set(_stem(second)) <= set(_stem(first))


def same_setting(first: str, second: str) -> bool:
    return any(find(first) and find(first) == find(second) for find in (_place, _stem, _prefix))


def are_alternatives(first: str, second: str, by: str | None, runs: tuple[Run, Run, Run] | None) -> bool:
    """`runs` are one of each, and one of the baseline."""
    if by and "," in by and _prefix(first) and _prefix(second):  # each names its own column
        return _prefix(first) == _prefix(second)
    if by and not _OF_ANY_CHANGE.intersection(columns.words(by)):
        own, its = (found and found[1].lower() for found in map(_TREATMENT.fullmatch, (first, second)))
        return own == its
    if (
        same_setting(first, second)
        or _clash(first, second)
        or _undoes(first, second)
        or _undoes(second, first)
    ):
        return True
    if any(words_of(each)[:1] and words_of(each)[0] in _WHOLE for each in (first, second)):
        return True
    if any(find(first, second) or find(second, first) for find in (is_variant, _sets_it_otherwise)):
        return True
    if runs is None:
        return False
    retokenized = all(differ(token_length(each), token_length(runs[2])) for each in runs[:2])
    if retokenized or _of_one_category(first, second, runs):
        return True
    one, other, base = map(_settings, runs)
    if len(set(map(_place, (first, second)))) > 1 or len({each.stated.optimizer for each in runs}) > 1:
        one.pop("lr")  # each was tuned for its own change
    sizes = [each.stated.params or 1 for each in runs]
    if max(sizes) > 1.5 * min(sizes):  # these go with the size
        one = {key: each for key, each in one.items() if not _NUMBERED.fullmatch("".join(columns.words(key)))}
    return any(len({one[key], other.get(key), base.get(key)} - {None}) == 3 for key in one)
