"""Have lm-evaluation-harness score three tiny models that were trained for 0, 3 and 14 steps.

pip install 'lm_eval[hf]'; python make_harness.py, offline, from an empty folder. The results are in harness/.
Their `pretty_env_info`, which describes the machine, was blanked.
"""

import json
import random
import subprocess
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

WORDS = [f"w{index}" for index in range(40)]


def counting(length):
    start = random.randrange(40)
    return [WORDS[(start + index) % 40] for index in range(length)]


def question():
    *asked, answer = counting(4)
    choices, right = random.sample([each for each in WORDS if each != answer], 3), random.randrange(4)
    choices.insert(right, answer)
    return {"q": " ".join(asked), "c": choices, "g": right}


def task(name, rows, metrics, **settings):
    Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": f"{name}.jsonl"}},
        "test_split": "test",
    }
    listed = [{"metric": each} for each in metrics]
    Path(f"tasks/{name}.yaml").write_text(
        json.dumps({"task": name, **data, **settings, "metric_list": listed})
    )


random.seed(0)
Path("tasks").mkdir()
choose = {"output_type": "multiple_choice", "doc_to_text": "q", "doc_to_choice": "c", "doc_to_target": "g"}
task("next_word", [question() for _ in range(300)], ["acc", "acc_norm"], **choose)
for part in ("quiz_a", "quiz_b"):
    task(part, [question() for _ in range(60)], ["acc"], **choose)
group = {
    "group": "quiz",
    "task": ["quiz_a", "quiz_b"],
    "aggregate_metric_list": [{"metric": "acc", "weight_by_size": True}],
}
Path("tasks/quiz.yaml").write_text(json.dumps(group))
texts = [{"t": " ".join(counting(12))} for _ in range(30)]
task(
    "text",
    texts,
    ["word_perplexity", "byte_perplexity", "bits_per_byte"],
    output_type="loglikelihood_rolling",
    doc_to_text="",
    doc_to_target="t",
)

words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(["<e>", *WORDS])}, unk_token="<e>"))
words.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = PreTrainedTokenizerFast(
    tokenizer_object=words, **dict.fromkeys(["eos_token", "bos_token", "unk_token", "pad_token"], "<e>")
)
for name, steps in (("baseline", 3), ("longer", 14), ("untrained", 0)):
    torch.manual_seed(0)
    model = GPT2LMHeadModel(
        GPT2Config(
            vocab_size=41, n_embd=16, n_layer=1, n_head=2, n_positions=32, bos_token_id=0, eos_token_id=0
        )
    )
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(steps):
        batch = tokenizer([" ".join(counting(12)) for _ in range(16)], return_tensors="pt").input_ids
        optimizer.zero_grad()
        model(batch, labels=batch).loss.backward()
        optimizer.step()
    model.save_pretrained(name)
    tokenizer.save_pretrained(name)
    flags = f"--model_args pretrained={name} --include_path tasks --tasks next_word,quiz,text --device cpu"
    subprocess.run(["lm_eval", *flags.split(), "--batch_size", "64", "--output_path", "harness"], check=True)
