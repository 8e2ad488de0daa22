"""The reports in Chromium, as the person who approves the budget sees them."""

import json
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from simulated import Planted, curve, grid, swarm

import losscast
from losscast.cli.inout import EXAMPLE
from losscast.report.words import with_interval

PHONE = {"width": 390, "height": 844}


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Open a result's report. It may ask for nothing else, and log nothing."""
    path, requests, messages = tmp_path / "report.html", [], []

    def opened(result, **options):
        if result is not None:  # else a command has written it
            result.save_report(path)
        page = browser.new_page(viewport=PHONE, **options)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", messages.append)
        page.on("pageerror", messages.append)
        page.goto(path.as_uri())
        return page

    yield opened
    assert (set(requests), messages) == ({path.as_uri()}, [])


@pytest.mark.parametrize(("name", "flags"), [("bent", ""), ("clean", "--total-params 56B")])
def test_another_target_has_the_commands_own_numbers_and_cautions(visit, cli, cases, name, flags):
    command = "forecast", cases / f"{name}.csv"
    cli(*command, "--params", "7B", "--tokens", "2T", *flags.split(), "--report", "report.html")
    page = visit(None)
    assert page.locator("output:visible").count() == 0
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for label in page.locator("option").all_inner_texts()[1::3]:
        page.select_option("select", label=label)
        *sizes, tokens = re.findall(r"[\d.]+[MBT]", label)
        target = [each for pair in zip(("--params", "--total-params"), sizes, strict=False) for each in pair]
        found = cli(*command, *target, "--tokens", tokens, "--json").json
        loss, interval = with_interval(*(found["forecasts"][0][each] for each in ("loss", "low", "high")))
        shown = page.inner_text("output:visible")
        assert f"Expect a loss of {loss} (90% interval {interval}) for {label}." in shown
        assert [each["code"] for each in found["cautions"] if each["message"] not in shown] == []
        assert ("active of" in label, "--report" in shown) == (bool(flags), False)


def test_closed_folds_print_whole(visit, cases):
    page = visit(losscast.forecast(cases / "clean.csv", "7B"), java_script_enabled=False)
    assert page.locator("details p").first.is_hidden()
    page.emulate_media(media="print")
    assert page.locator("details p").first.evaluate("each => each.checkVisibility()")


def test_the_first_screen_decides_and_the_runs_can_be_searched(visit, cases):
    page = visit(losscast.forecast(cases / "statistics" / "bad-largest-run.csv", "3B", "120B"))
    first = page.locator("section").first
    assert first.bounding_box()["y"] + first.bounding_box()["height"] < PHONE["height"]
    assert all(word in first.inner_text() for word in ("90% interval", "doubtful", "FLOPs", "row 16"))
    rows = page.locator(".sortable tbody tr:visible")
    assert "OUTLIER" in rows.first.inner_text()
    page.click(".sortable th >> text=loss")
    losses = [float(each) for each in rows.locator("td:nth-child(4)").all_inner_texts()]
    assert losses == sorted(losses)
    page.fill("input[type=search]", "ROW 16")
    assert rows.count() == 1


def test_without_scripts_the_answer_stays(visit, cases):
    page = visit(losscast.forecast(cases / "clean.csv", "7B"), java_script_enabled=False)
    assert page.locator(".answer").first.is_visible()
    assert page.locator("form").is_hidden()


def _sweep(runs):
    rates = 1e-3 * 2.0 ** np.arange(-2, 3)
    return pd.concat(runs.assign(lr=lr, loss=runs["loss"] + np.log(lr / 1e-3) ** 2 / 50) for lr in rates)


RUNS = Planted().runs(*grid(), 0.002)
SCORED = RUNS.eval("piqa_acc = 0.9 - loss / 8")
SCORED["leap_acc"] = SCORED["piqa_acc"] + 0.25 * (RUNS["params"] == RUNS["params"].max())
CASES = Path(__file__).parent / "cases"
ALIKE = [f"llama-small_cosine-warmup2000-{each}" for each in ("lr6e-4", "lr1.2e-3", "lr2.4e-3-beta2-0.95")]


def _alike():
    recipes = zip(["baseline", *ALIKE], (1, 0.98, 1.01, 0.995), strict=True)
    runs = Planted().runs(*grid(3, (20,)), 0.002)
    table = pd.concat(runs.assign(recipe=name, loss=times * runs["loss"]) for name, times in recipes)
    return losscast.compare(table, by="recipe", flops=1e22, price_per_exaflop=2)


def _several():
    """Of 12 runs, two blow up and one is twice as long."""
    logs = [
        curve(1e9, 4e10 if at == 11 else 2e10)[:40].assign(name=f"{ALIKE[0]}-wd0.{at}") for at in range(12)
    ]
    for at, log in enumerate(logs):
        log["loss"] *= np.where(np.arange(40) > 28 + at, 2 if at < 2 else 1, 1) * (1 + 0.01 * at)
    return losscast.watch(pd.concat(logs))


PAGES = {
    "forecast": lambda: losscast.forecast(SCORED, ["7B", "13B"], "2T", accuracy="*_acc"),
    "check": lambda: losscast.check(CASES / "statistics" / "bad-largest-run.csv"),
    "fit": lambda: losscast.fit(RUNS),
    "plan": lambda: losscast.plan(RUNS, money="$500k", gpu="h100", price_per_hour=2, inference_tokens="5T"),
    "goal": lambda: losscast.plan(SCORED, goal="piqa_acc=60%", gpu="h100", gpus=8, price_per_hour=2),
    "compare": _alike,
    "design": lambda: losscast.design(params="1B", budget=1e20, domains=[f"d{at}" for at in range(12)]),
    "tune": lambda: losscast.tune(_sweep(RUNS), "7B", "2T"),
    "watch": lambda: losscast.watch(EXAMPLE.with_name("live.csv"), EXAMPLE.with_name("curves.csv")),
    "sweep": _several,
    "mix": lambda: losscast.mix(swarm(), "1B", "20B", baseline="uniform"),
}
OPEN = "document.querySelectorAll('details').forEach(each => each.open = true)"
# The labels of a plot that leave it, or that lie on one another.
CLASHES = """[...document.querySelectorAll('svg')].flatMap(svg => {
    const edge = svg.getBoundingClientRect();
    const texts = [...svg.querySelectorAll('text')]
        .map(each => [each.textContent, each.getBoundingClientRect()]);
    const meet = (a, b) => a.left < b.right && b.left < a.right
        && a.top + 4 < b.bottom && b.top + 4 < a.bottom;
    return texts.filter(([, a], at) => a.left < edge.left - 1 || a.right > edge.right + 1
        || texts.slice(0, at).some(([, b]) => meet(a, b))).map(([text]) => text);
})"""
NUMBER = re.compile(r"(?<![\w.^-])(\d[\d,]*\.?\d*)(e-?\d+)?([kMBT%])?(?![\w-]\w)")


def numbers_in(text):
    """Each with how far its last digit leaves it open."""
    for digits, power, unit in NUMBER.findall(text):
        digits = digits.replace(",", "").rstrip(".")
        scale = float(f"1{power}") * {"k": 1e3, "M": 1e6, "B": 1e9, "T": 1e12, "%": 0.01}.get(unit, 1)
        places = len(digits.partition(".")[2]) or -min(len(digits) - len(digits.rstrip("0")), len(digits[2:]))
        yield digits + power + unit, float(digits) * scale, 0.501 * scale * 10.0 ** -max(places, -9)


def leaves(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    elif isinstance(value, str):
        yield from (number for _, number, _ in numbers_in(value))
    elif value is not None:
        yield abs(float(value))


@pytest.fixture(scope="module", params=PAGES)
def shown(request, browser, tmp_path_factory):
    """A result and its page, with every fold open, on a phone in the dark."""
    result, path = PAGES[request.param](), tmp_path_factory.mktemp("page") / "report.html"
    result.save_report(path)
    page = browser.new_page(viewport=PHONE, color_scheme="dark")
    page.goto(path.as_uri())
    page.evaluate(OPEN)
    yield result, page
    page.close()


def _only(*names):
    return pytest.mark.parametrize("shown", names, indirect=True)


def test_no_screen_cuts_anything(shown):
    _, page = shown
    spill = "[...document.querySelectorAll('html, .table')].map(each => each.scrollWidth - each.clientWidth)"
    for width in (1280, 700, 590, 480, PHONE["width"]):
        page.set_viewport_size(PHONE | {"width": width})
        assert max(page.evaluate(spill)) == 0
        if width == 1280:  # where a table has room, it has columns
            assert page.locator("section > .table thead:not(:visible)").count() == 0
    assert page.evaluate(CLASHES) == []
    sizes = """[...document.querySelectorAll('svg text')].map(
        each => parseFloat(getComputedStyle(each).fontSize) * each.ownerSVGElement.getScreenCTM().a)"""
    assert min(page.evaluate(sizes)) >= 10.5


def test_plots_can_be_read_in_the_dark(shown):
    _, page = shown
    inks = page.evaluate(
        "[...document.querySelectorAll('svg text')].map(each => getComputedStyle(each).fill)"
    )
    assert "rgb(0, 0, 0)" not in inks
    dots = page.evaluate("[...document.querySelectorAll('svg use')].map(each => getComputedStyle(each).fill)")
    inks = [json.loads(f"[{each[4:-1]}]") for each in dots if each.startswith("rgb(")]
    assert min(np.dot(each, [0.21, 0.72, 0.07]) for each in inks) > 85  # the page's own is 24


def test_every_number_and_caution_is_the_jsons(shown):
    result, page = shown
    found = json.loads(json.dumps(result.to_dict()))
    runs = getattr(result, "runs", None) or getattr(getattr(result, "check", None), "runs", None)
    known = np.array([*leaves(found), *leaves(runs.to_dict() if isinstance(runs, losscast.Runs) else None)])
    if isinstance(result, losscast.Comparison):  # a multiplier is shown the way up that is over 1
        ends = [getattr(each.lead, name) for each in result.rivals for name in ("multiplier", "low", "high")]
        known = np.append(known, np.reciprocal(ends))
    texts = page.locator("section :is(p:not(.code), td, dd, figcaption):visible").all_inner_texts()

    def strays(numbers):
        """But for counts of runs, and the shares that define a valley and the runs to keep."""
        return [
            (said, text)
            for text in texts
            for said, value, slack in numbers_in(re.sub("under 5% more|is 95% likely to be among", "", text))
            if not re.fullmatch(r"\d\d?", said)
            and not any((np.abs(numbers * unit - value) <= slack).any() for unit in (1, 100))
        ]

    assert (strays(known), bool(strays(1.02 * known))) == ([], True)
    cautions = page.locator("section :is(.caution, .warning, .alarm):visible").all_inner_texts()
    assert len(cautions) == len(set(cautions))
    messages = {each["code"]: each["message"] for each in found["cautions"]}
    assert [code for code, each in messages.items() if each not in " ".join(cautions)] == []
    others = page.locator("section .caution:visible").all_inner_texts()
    assert [
        each for each in others if not any(each.startswith(one["message"]) for one in found["cautions"])
    ] == []


@_only("compare")
def test_names_are_whole_and_labels_keep_what_differs(shown):
    result, page = shown
    assert page.inner_text(".answer").startswith(f"Adopt {ALIKE[0]}. At 1e22 FLOPs it is")
    assert page.locator(".answer span").first.evaluate("each => each.getClientRects().length") == 1
    assert set(ALIKE) <= set(page.locator("td").all_inner_texts())
    assert all(each in repr(result) for each in ALIKE)
    drawn = "".join(page.locator("svg").first.locator("text").all_text_contents())
    assert all(each in drawn for each in ("lr6e-4", "lr1.2e-3", "lr2.4e-3"))


@_only("sweep")
def test_a_sweeps_lines_differ_by_their_fate_and_are_named_at_their_ends(shown):
    result, page = shown
    labels = page.locator("svg").first.locator("text").all_text_contents()
    assert labels.count("diverged") == 2
    assert all(any(each.endswith(f"wd0.{at}") for each in labels) for at in (0, 1, 2))
    assert "competes only with others of its own size and length" in page.inner_text("section")
    assert page.inner_text(".alarm").startswith("Of 12 runs, 2 diverged. Keep ")
    stopped = page.inner_text("p:text('Stop: ')")
    assert all((f"{each.name}," in f"{stopped[:-1]},") == (each.action == "stop") for each in result.ranking)
    assert {"20B", "40B"} <= set(page.locator("td").all_inner_texts())
    lines = result.figures()["sweep"].axes[0].lines
    colours = defaultdict(set)
    for run, line in zip(reversed(result.ranking), lines, strict=False):
        colours[run.name if run.status == "diverged" else run.advice].add(line.get_color())
    assert len(set().union(*colours.values())) == len(colours) == 4


@_only("goal")
def test_a_goal_is_priced_at_three_chances(shown):
    result, page = shown
    rows = page.locator("section:has-text('What better odds cost') tbody tr").all()
    assert [each.locator("td").first.inner_text() for each in rows] == ["50%", "80%", "90%"]
    sure = losscast.plan(SCORED, goal="piqa_acc=60%", confidence=0.8, gpu="h100", gpus=8, price_per_hour=2)
    assert result.odds[1].model.total_cost == pytest.approx(sure.total_cost, rel=0.02)
    costs, chances = result.figures()["odds"].axes[0].lines[0].get_data()
    assert np.interp(np.log(sure.total_cost), np.log(costs), chances) == pytest.approx(80, abs=2)


@_only("forecast")
def test_a_failed_metric_does_not_look_like_one_that_passed(shown):
    _, page = shown
    rows = (page.locator(f"section > div tr:has-text('{each}')").first for each in ("piqa_acc", "leap_acc"))
    passed, failed = (each.evaluate("row => getComputedStyle(row).backgroundColor") for each in rows)
    assert (passed != failed, "FAILED" in page.inner_text("section > div [data-tone=alarm]")) == (True, True)


@_only("tune")
def test_a_law_says_what_its_letters_are(shown):
    assert "N its parameters, D its tokens" in shown[1].inner_text("section:has-text('N^')")


@_only("mix")
def test_a_plus_is_a_gain_on_a_mixs_page_too(shown):
    result, page = shown
    for name, loss in result.losses.items():
        row = page.locator(f"tr:has([data-label=evaluation]:text-is('{name.removeprefix('loss_')}'))")
        assert row.locator("[data-label=gain]").inner_text()[0] == "+-"[loss > result.baseline_losses[name]]


@_only("design")
def test_a_large_design_is_listed_whole(shown):
    design, page = shown
    assert page.locator("table").first.locator("tbody tr").count() == len(design.runs) > 40
    assert ("--report" in page.inner_text("main"), page.locator("th:text-is('d11')").count()) == (False, 1)


def test_a_reload_keeps_the_readers_folds(visit, cases):
    page = visit(losscast.check(cases / "clean.csv"))
    page.click("summary >> text=What the words mean")
    page.wait_for_function("Object.values(sessionStorage).includes('true')")
    page.reload()
    assert page.locator("details[open] summary").all_inner_texts() == ["What the words mean"]


def test_an_open_page_follows_a_run_until_it_diverges(browser, cases, tmp_path):
    lines, log = (
        (cases / "watching" / "blow-up.csv").read_text().splitlines(keepends=True),
        tmp_path / "log.csv",
    )
    log.write_text("".join(lines[:40]))
    flags = ["--tokens", "2.1B", "--follow", "--every", "0.5", "--report", tmp_path / "watch.html"]
    command = [sys.executable, "-m", "losscast", "watch", log, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as following:
        try:
            following.stdout.readline()  # the page is written first
            page = browser.new_page()
            page.goto((tmp_path / "watch.html").as_uri())
            assert page.title().startswith("on-track")
            log.write_text("".join(lines))
            page.get_by_text("Following has stopped").wait_for(timeout=90_000)
            assert (page.title().startswith("diverged: out of date"), following.wait()) == (True, 1)
        finally:
            following.kill()
