"""Flags are read as people type them, and a bad one is never passed over."""

import pytest
from simulated import curve

import losscast
from losscast import LosscastError


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("watch --example --report nodir/x.html", "nodir"),
        ("watch --example --figures plots --figure-format bmp", "--figure-format"),
        ("plan --law besiroglu --flops 1e21 --level nan", "--level"),
    ],
)
def test_a_bad_flag_is_an_error_and_no_answer(cli, typed, words):
    done = cli(*typed.split())
    assert (done.status, done.out, words in done.err) == (2, "", True)


def test_a_utilisation_may_be_a_percentage(cli):
    typed = "cost --params 7B --tokens 2T --gpu h100 --json --mfu"
    assert cli(*typed.split(), "45%").json["gpu_hours"] == pytest.approx(
        6 * 7e9 * 2e12 / (3600 * 0.45 * 989e12)
    )


def test_a_warm_up_may_be_given_in_steps():
    log = curve(1e9, 2e10)[:40].drop(columns="lr").eval("step = tokens / 1e6")
    bare, steps, tokens = (
        losscast.watch(log, schedule=f"wsd:warmup={each}") for each in ("2000", "2000steps", "2B")
    )
    assert "write warmup=2000steps" in bare.cautions[0].message
    assert (steps.loss, steps.cautions) == (pytest.approx(tokens.loss), ())
    assert steps.loss != pytest.approx(bare.loss)
    with pytest.raises(LosscastError, match="no steps"):
        losscast.watch(log.drop(columns="step"), schedule="wsd:warmup=2000steps")
