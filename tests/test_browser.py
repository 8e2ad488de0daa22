"""The reports in Chromium, as the person who approves the budget sees them."""

import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from simulated import Planted, grid, swarm

import losscast
from losscast.cli.inout import EXAMPLE
from losscast.report.words import with_interval
from losscast.units import factor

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


@pytest.mark.parametrize("name", ["clean", "bent", "one-ratio"])
def test_a_typed_target_gets_the_command_lines_answer(visit, cases, name):
    forecast = losscast.forecast(cases / f"{name}.csv", "7B", "2T")
    page, random = visit(forecast), np.random.default_rng(0)
    params = 3e8 * 300 ** random.random(12)
    tokens = params * 6 * 600 ** random.random(12)
    exact = forecast.predict(params, tokens)
    for size, data, *wanted in zip(
        params, tokens, exact.loss, exact.low, exact.high, exact.reach, strict=True
    ):
        page.fill("#ask-params", f"{size / 1e9:.6f}B")
        page.fill("#ask-tokens", f"{data:.6e}")
        shown = json.loads(page.get_attribute("output p", "data-unrounded"))
        assert shown == pytest.approx(wanted, rel=0.001)
        assert "of {} (90% interval {})".format(*with_interval(*shown[:3])) in page.inner_text("output")
    for size, data in (("1B", "20B"), ("70B", "15T")):
        page.fill("#ask-params", size)
        page.fill("#ask-tokens", data)
        shown, exact = page.inner_text("output"), forecast.predict(size, data)
        assert f"{factor(exact.reach[0])} times the largest run" in shown
        codes = {each.code for each in exact.cautions}
        assert ("tested only" in shown, "per parameter" in shown) == (
            "far-reach" in codes,
            "far-ratio" in codes,
        )
    assert "far-reach" in codes
    page.fill("#ask-params", "900T")
    assert eval(page.inner_text("output .code"), {"result": forecast}).params == [9e14]


def test_out_of_range_the_page_gives_its_own_command(visit, cli, tmp_path):
    runs = Planted().runs(*grid(), 0.002).eval("other = 0.8 * loss")
    both = pd.concat([runs.assign(corpus="it's ours"), runs.eval("other = 2 * loss").assign(corpus="theirs")])
    both.to_csv(tmp_path / "my runs.csv", index=False)
    own = "forecast", "my runs.csv", "--where", "corpus=it's ours", "--loss-column", "other", "--json"
    cli(*own, "--params=7B", "--flops", "1e23", "--total-params", "28B", "--report", "report.html")
    page = visit(None)
    page.fill("#ask-params", "900T")
    page.fill("#ask-tokens", "5T")
    name, *command = shlex.split(page.inner_text("output .code"))
    wanted = cli(*own, "--params", "900T", "--tokens", "5T", "--total-params", "3600T").json
    assert (name, cli(*command).json) == ("losscast", wanted)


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
    assert page.locator(".answer").is_visible()
    assert page.locator("#ask").is_hidden()


def _sweep(runs):
    rates = 1e-3 * 2.0 ** np.arange(-2, 3)
    return pd.concat(runs.assign(lr=lr, loss=runs["loss"] + np.log(lr / 1e-3) ** 2 / 50) for lr in rates)


PAGES = {
    "forecast": lambda runs: losscast.forecast(runs, ["7B", "13B"], "2T"),
    "check": losscast.check,
    "fit": losscast.fit,
    "plan": lambda runs: losscast.plan(
        runs, money="$500k", gpu="h100", price_per_hour=2, inference_tokens="5T"
    ),
    "compare": lambda runs: losscast.compare(runs, runs.eval("loss = 0.98 * loss"), flops=1e23),
    "design": lambda runs: losscast.design(runs, "7B", "2T", budget=1e21),
    "tune": lambda runs: losscast.tune(_sweep(runs), "7B", "2T"),
    "watch": lambda _: losscast.watch(EXAMPLE.with_name("live.csv"), EXAMPLE.with_name("curves.csv")),
    "mix": lambda _: losscast.mix(swarm(), "1B", "20B"),
}


@pytest.mark.parametrize("verb", PAGES)
def test_a_phone_in_the_dark_cuts_nothing(visit, verb):
    page = visit(PAGES[verb](Planted().runs(*grid(), 0.002)), color_scheme="dark")
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    edges = "[...document.querySelectorAll('td, p, dd, svg')].map(each => each.getBoundingClientRect().right)"
    assert max(page.evaluate(edges)) <= PHONE["width"]
    sizes = """[...document.querySelectorAll('svg text')].map(
        each => parseFloat(getComputedStyle(each).fontSize) * each.ownerSVGElement.getScreenCTM().a)"""
    assert min(page.evaluate(sizes)) >= 10.5
    inks = page.evaluate(
        "[...document.querySelectorAll('svg text')].map(each => getComputedStyle(each).fill)"
    )
    assert "rgb(0, 0, 0)" not in inks
    said = page.locator("section > .caution, section > .alarm, details > .caution").all_inner_texts()
    assert len(said) == len(set(said))
    dots = page.evaluate("[...document.querySelectorAll('svg use')].map(each => getComputedStyle(each).fill)")
    inks = [json.loads(f"[{each[4:-1]}]") for each in dots if each.startswith("rgb(")]
    assert min(np.dot(inks, [0.21, 0.72, 0.07])) > 85  # the page's own is 24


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
