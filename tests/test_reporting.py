"""The terminal, the report and the plots."""

import ast
import json
import re
import shlex
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from simulated import Planted, grid, swarm
from test_promises import GPT2

import losscast
from losscast import cautions
from losscast.report import terminal
from losscast.report.page import Table, Text
from losscast.report.words import ranged

NAMES = [
    "<script>alert(1)</script>",
    "[bold red]x[/]",
    r"$\nonsense{$",
    "=1+1",
    "\x1b[2Jwiped",
    '"><img src=x>',
]
TARGET = ("--params", "7B", "--tokens", "2T")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href", "xlink:href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def awkward(cases, tmp_path):
    """Markup in the names of runs in use, of runs set aside, and of recipes."""
    table = pd.read_csv(cases / "clean.csv")
    table["name"] = [f"{NAMES[index % len(NAMES)]} {index}" for index in range(len(table))]
    table = pd.concat([table, table[: len(NAMES)].assign(name=NAMES, loss=None)])
    table.to_csv(tmp_path / "runs.csv", index=False)
    pd.concat([table.assign(corpus=name) for name in NAMES[:3]]).to_csv(tmp_path / "all.csv", index=False)


@pytest.mark.parametrize(
    "command",
    [
        ("forecast", "runs.csv", *TARGET),
        ("plan", "runs.csv", "--flops", "1e22", "--inference-tokens", "1T"),
        ("check", "runs.csv"),
        ("fit", "runs.csv"),
        ("design", "runs.csv", *TARGET, "--budget", "1e21"),
        ("compare", "all.csv", "--by", "corpus"),
    ],
    ids=lambda command: command[0],
)
def test_reports_are_offline_and_names_stay_text(cli, awkward, tmp_path, command):
    done = cli(*command, "--report", "report.html")
    assert done.status == 0
    assert max(map(len, done.out.splitlines())) <= 80
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    page = Page(html)
    assert "\x1b" not in done.out + html
    assert len(html.encode()) < 1.5e6
    assert "svg" in page.tags
    assert "img" not in page.tags
    assert page.tags.count("script") == 1
    assert not re.search(r"\[[a-z-]+\]</p>", html)  # the codes of cautions are for programs
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert all(name in page.text for name in NAMES[:4])
    assert f"losscast {losscast.__version__} with losscast {command[0]}" in page.text
    assert re.search("[0-9a-f]{64}", page.text)


def test_names_stay_text_in_the_terminal(cli, awkward):
    assert all(name in cli("runs", "runs.csv").out for name in NAMES[:4])


def test_one_set_of_numbers_in_a_set_order(cli, cases, tmp_path):
    (found,) = cli("forecast", cases / "clean.csv", *TARGET, "--json").json["forecasts"]
    loss, interval = ranged(found["loss"], found["low"], found["high"]).rstrip(")").split(" (")
    answer = f"Expect a loss of {loss} (90% interval {interval}) for 7B parameters on 2T tokens."
    assert cli("forecast", cases / "clean.csv", *TARGET, "--report", "r.html").words.startswith(answer)
    html = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert answer in html
    best = pd.read_csv(cases / "clean.csv")["loss"].min()
    assert f"{1 - found['loss'] / best:.1%} lower than your best run so far, {best:.2f}." in html
    assert re.findall("<h2>(.*)</h2>", html)[:4] == [
        "Another target",
        "The curve",
        "Why to believe it",
        "Each run",
    ]
    assert "<title>640m-x80: 640M parameters on 51.2B tokens" in html
    cli("forecast", cases / "clean.csv", *TARGET, "--report", "r.html")
    assert (tmp_path / "r.html").read_text(encoding="utf-8") == html


@pytest.mark.parametrize(("kind", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_figures_as_files(cli, awkward, tmp_path, kind, start):
    cli("forecast", "runs.csv", *TARGET, "--figures", "plots", "--figure-format", kind)
    assert {path.stem for path in (tmp_path / "plots").iterdir()} == {"forecast", "check", "residuals"}
    assert (tmp_path / "plots" / f"forecast.{kind}").read_bytes().startswith(start)


def test_a_notebook_gets_a_table_and_a_plot(cases):
    runs = losscast.read_runs(cases / "clean.csv")
    for result in (runs, losscast.fit(runs), losscast.forecast(runs, "7B"), losscast.plan(runs, flops=1e22)):
        assert {"table", "svg"} <= set(Page(result._repr_html_()).tags)
    plots = losscast.plan(law="sardana", loss=2, inference_tokens="10T").figures()
    assert set(plots) == {"valley", "lifetime"}
    assert plots["valley"].axes[0].xaxis.get_major_formatter()(7e9) == "7B"


def test_an_input_is_never_overwritten(cli, awkward):
    refusal = cli("runs", "runs.csv", "-o", "./runs.csv")
    assert (refusal.status, "overwritten" in refusal.err) == (2, True)


def test_no_color(cli, cases, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[" in cli("check", cases / "bent.csv").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in cli("check", cases / "bent.csv").out


def test_help_loads_nothing_heavy():
    code = "import json, sys, losscast.cli; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert not {"numpy", "pandas", "matplotlib", "torch"} & set(loaded)


def test_a_plan_from_a_law_does_not_load_pandas():
    code = "import sys, losscast; repr(losscast.plan(law='sardana', flops=1e22)); print(*sys.modules)"
    assert b"pandas" not in subprocess.check_output([sys.executable, "-c", code]).split()


@pytest.fixture
def scored(tmp_path):
    """Ten tasks and four losses. One task is at chance, and one loss bends."""
    table = Planted().runs(*grid(), 0.002)
    scores = {f"task{at}_acc": 0.9 - table["loss"] / (8 + at) for at in range(8)}
    scores |= {"hswag_acc": 0.9 - table["loss"] / 8, "mmlu_acc": 0.25 + np.arange(len(table)) % 2 / 200}
    losses = {f"loss_{name}": table["loss"] * (1 + at / 10) for at, name in enumerate("abc")}
    losses["loss_bent"] = table["loss"] * np.where(table["params"] == table["params"].max(), 1.04, 1)
    table.assign(**scores, **losses).to_csv(tmp_path / "scored.csv", index=False)


@pytest.mark.parametrize(
    ("metrics", "count", "marked"),
    [(("--accuracy-column", "*_acc"), 10, "mmlu_acc"), (("--loss-column", "loss_*"), 4, "loss_bent")],
)
def test_several_metrics_fit_a_screen_and_each_has_a_plot(cli, scored, tmp_path, metrics, count, marked):
    done = cli("forecast", "scored.csv", *TARGET, *metrics, "--report", "r.html")
    assert done.out.startswith("Expect a")
    assert len(done.out.splitlines()) <= 24
    assert re.search(f"{marked} +doubtful", done.out)
    html = (tmp_path / "r.html").read_text(encoding="utf-8")
    plots = re.findall(r'<figure class="small"(?: data-tone="(\w+)")?>.*?<figcaption>(\w+)', html, re.DOTALL)
    assert len(plots) == count
    assert ("caution", marked) in plots
    assert not all(doubtful for doubtful, _ in plots)
    if count == 10:
        assert re.search("mmlu_acc +doubtful +mmlu", done.out)
        assert re.search(r"\d more rows: see --verbose", done.out)
        assert "[at-chance]" in done.out
        assert "on the mean of 10 tasks" in html.partition("</section>")[0]


def test_one_task_is_answered_in_a_sentence(cli, scored):
    said = cli("forecast", "scored.csv", *TARGET, "--accuracy-column", "hswag_acc").words
    assert re.search(r"Expect [\d.]+% \(.*\) on hswag_acc\..* recognised as the benchmark hellaswag", said)
    assert "recognised" not in cli("forecast", "scored.csv", *TARGET, "--accuracy-column", "task0_acc").out


def test_a_pass_does_not_hide_a_largest_run_outside_its_interval(cli, data):
    path = data / "studies" / "olmo.csv"
    check = losscast.check(path)
    run = max(check.held_out, key=lambda each: each.flops)
    assert (check.verdict, run.missed, check.largest_missed) == ("pass", True, run.name)
    said = f"passed, but run '{run.name}' came in {run.miss:.1%} above its forecast, outside the interval."
    assert said in cli("check", path).words
    assert said in cli("forecast", path, *TARGET).words
    assert losscast.check(path, level=0.9999).largest_missed is None


@pytest.mark.parametrize(("verb", "ringed"), [("forecast", 3), ("check", 1)])
def test_an_outlier_has_one_miss_and_a_label(cli, cases, tmp_path, verb, ringed):
    path = cases / "statistics" / "bad-largest-run.csv"
    miss = f"{losscast.check(path).held_out[0].miss:.1%}"
    assert f"{miss} above" in cli(verb, path, *TARGET * (verb == "forecast"), "--report", "r.html").words
    html = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert len(re.findall(f">row 16</text>\\s*<text[^>]*>{miss} above<", html)) == ringed
    assert re.search(f">row 16</td>.*>\\+{miss}<", html)
    assert html.partition("<form")[0].count("so the answer leaves it out") == 1


def test_the_runs_lie_on_the_plotted_curve_and_the_answer_is_a_tick(cases):
    result = losscast.forecast(cases / "clean.csv", "7B", "2T")
    (axes,) = result.figures()["forecast"].axes
    (x, y), curve = np.log(axes.collections[0].get_offsets()).T, np.log(axes.lines[0].get_data())
    assert np.abs(y - np.interp(x, *curve)).max() < 0.01
    assert f"{result.loss[0]:.2f}" in [each.get_text() for each in axes.get_yticklabels()]


def test_what_was_set_aside_or_guessed_is_never_held_back(cli, cases):
    for name, code in (("exported-twice", "duplicates"), ("lr-sweep", "sweep"), ("diverged", "no-loss")):
        said = cli("forecast", cases / f"{name}.csv", "--params", "700B").out
        assert all(f"[{each}]" in said for each in (code, "assumed-ratio", "far-reach"))


def test_no_name_or_number_is_wrapped():
    name, other = "a-long-name-of-a-run-" + "x" * 25, "another_" * 5 + "name"
    table = Table(["run", "helped by", "90% interval"], [[name, other, "2.379 to 2.424"]], 2)
    lines = terminal.text([table, Text("word " * 14 + "run 'row 16 of 20' is odd")]).splitlines()
    assert max(map(len, lines)) <= 80
    assert all(any(each in line for line in lines) for each in (name, "2.379 to 2.424", "'row 16 of 20'"))


def test_fit_and_tune_lead_with_the_answer(cli, cases):
    found = cli("fit", cases / "clean.csv", "--json").json["coefficients"]
    assert cli("fit", cases / "clean.csv").out.startswith(
        f"Fitted to these runs, the chinchilla law is: L = {found['E']:.4g}"
    )
    said = cli("tune", "--law", "steplaw", "--params", "1B", "--tokens", "100B").words
    assert said.startswith("Use a learning rate of 0.0016 and a batch size of 1.11M tokens")


def suggested():
    """Every command that a caution, an error, a page or a flag's help quotes."""
    texts = list(cautions.table().values())
    for path in Path(losscast.__file__).parent.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        texts += [
            each.value for each in nodes if isinstance(each, ast.Constant) and isinstance(each.value, str)
        ]
    verbs = "|".join(_GIVEN)
    quoted = rf"`(?:losscast ((?:{verbs})\b[^`]*)|((?:{verbs}) -[^`]*))(?:`|$)"
    return sorted({"".join(each).strip() for text in texts for each in re.findall(quoted, text)})


# A message gives only the flags that it is about. The rest is the user's own: their files and their target.
_GIVEN = {
    "forecast": "runs.csv --params 7B",
    "watch": "--example",
    "plan": "--flops 1e18 --like config.json",
    "compare": "recipes.csv",
    "mix": "swarm.csv",
    "check": "runs.csv",
    "fit": "runs.csv",
    "runs": "runs.csv",
    "design": "--params 1B --tokens 20B --budget 1e19",
    "train": "",
    "tune": "--law steplaw --params 1B --tokens 20B",
    "cost": "--params 1B --tokens 20B",
    "count": "--width 768 --layers 12",
}
_VALUES = {"--total-params": "8B", "--domains": "web,code", "--tokenizer": "bytes", "--by": "recipe"}
_VALUES |= {
    "--width": "768",
    "--layers": "12",
    "--vocab": "50257",
    "-o": "saved.toml",
    "--validation": "held-out.txt",
}


@pytest.mark.parametrize("command", suggested())
def test_a_suggested_command_works(cli, tmp_path, command):
    verb, *flags = shlex.split(command)
    table = Planted().runs(*grid(), 0.002)
    if "repeated" in flags:
        table = pd.concat(
            [
                table.eval("unique_tokens = tokens"),
                table.eval("unique_tokens = tokens / 8\nloss = 1.03 * loss"),
            ]
        )
    table.to_csv(tmp_path / "runs.csv", index=False)
    pd.concat([table.assign(recipe=name) for name in "ab"]).to_csv(tmp_path / "recipes.csv", index=False)
    swarm(1, 40).to_csv(tmp_path / "swarm.csv", index=False)
    (tmp_path / "config.json").write_text(json.dumps(GPT2))
    given = shlex.split(_GIVEN[verb])
    if verb == "train":
        cli("design", "--params", "1M", "--budget", "1e12", "-o", "ladder.toml")
        script = "import sys; open(sys.argv[1], 'w').write('{\"loss\": 3}')"
        (tmp_path / "held-out.txt").write_text("a held-out line\n" * 100)
        given = ["ladder.toml", "--command", shlex.join([sys.executable, "-c", script, "{result}"])]
    for flag, after in zip(flags, [*flags[1:], "-"], strict=False):
        if flag in _VALUES:
            given += [flag, _VALUES[flag]]
        elif flag.startswith("-"):
            given += [flag] if after.startswith("-") else [flag, after]
    done = cli(verb, *given)
    assert (done.status, bool(done.out)) == (0, True), done.err


def test_the_search_for_suggestions_finds_them():
    assert {"fit --law repeated", "design --domains", "count --width W --layers L --vocab V"} <= {
        *suggested()
    }
