"""The parts of the forecasting model, each against something worked out another way."""

from dataclasses import asdict, replace

import build_prior
import numpy as np
import pandas as pd
import pytest
import search
import studies
from scipy import stats
from simulated import Planted, grid, ladder

import losscast
from losscast.forecasting import laplace, mixture
from losscast.forecasting.hypotheses import usual
from losscast.forecasting.laplace import Bounds, Hypothesis, NormalPrior, Whitened
from losscast.forecasting.law import CoupledLaw, coupled
from losscast.forecasting.space import Points
from losscast.forecasting.terms import Drift, Terms
from losscast.priors import priors_of


def scattered(random, count=12):
    return Points.of(
        10 ** random.uniform(6, 10, count), 10 ** random.uniform(8, 12, count), random.uniform(1, 50, count)
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_gradient_is_the_finite_difference(seed):
    random = np.random.default_rng(seed)
    points = scattered(random)
    law = CoupledLaw(points.mean(), priors_of().loss)
    at = {name: each.mean + 0.03 * random.normal() for name, each in usual(law).items()} | {"intercept": 1.0}
    gradient = law.log_loss(at, points)[1]
    for name in law.coordinates:
        up, down = (law.log_loss(at | {name: at[name] + step}, points)[0] for step in (1e-6, -1e-6))
        assert gradient[name] + 0 * up == pytest.approx((up - down) / 2e-6, abs=1e-7), name


def test_a_linear_law_gets_the_exact_evidence_and_posterior():
    random, x = np.random.default_rng(0), np.linspace(-1, 1, 9)
    values, smooth, own = (
        1 + 2 * x + 0.1 * random.normal(size=9),
        np.exp(-((x[:, None] - x) ** 2)),
        np.diag(1 + x**2),
    )
    beliefs = {"a": NormalPrior(0, 2), "b": NormalPrior(1, 0.5, follows={"a": 0.3})}
    fits = laplace.solve(
        lambda at: (at["a"] + at["b"] * x, {"a": 1.0, "b": x}),
        {"a": Bounds(), "b": Bounds()},
        values,
        Whitened.of(own, smooth),
        [Hypothesis("only", beliefs, np.array([[0.1, 0.2, 0.0]]))],
    )
    design, prior = np.column_stack([x**0, x]), np.array([[4, 1.2], [1.2, 0.25 + 0.36]])
    spread = design @ prior @ design.T + 0.01 * own + 0.04 * smooth
    assert fits.log_weight[0] == pytest.approx(stats.multivariate_normal(x, spread).logpdf(values))
    assert fits.mode[0] == pytest.approx([0, 1] + prior @ design.T @ np.linalg.solve(spread, values - x))
    assert fits.converged.all()


def test_a_fit_that_did_not_converge_says_so(monkeypatch):
    monkeypatch.setattr(laplace, "MAX_TURNS", 1)
    result = losscast.forecast(Planted(alpha=0.6).runs(*grid(), 0.001), "7B", "140B")
    assert "not-converged" in {caution.code for caution in result.cautions}


def test_each_covariance_term_is_a_covariance_and_drift_is_zero_among_the_runs():
    runs, asked = (scattered(np.random.default_rng(seed)) for seed in (0, 1))
    terms, drift = Terms.around(runs, priors_of().loss), Drift(priors_of().loss, runs)
    for term in (terms.misfit, terms.model_effect, drift):
        assert np.linalg.eigvalsh(term.between(asked, asked)).min() > -1e-9
    assert not drift.scale(runs).any()


def test_mixture_quantiles_match_draws():
    weights, mean, spread = np.array([0.7, 0.3]), np.array([[0.0], [3.0]]), np.array([[1.0], [0.2]])
    found = mixture.quantiles([0.05, 0.5, 0.95], weights, mean, spread)
    assert stats.norm.cdf(found, mean.T, spread.T) @ weights == pytest.approx([0.05, 0.5, 0.95], abs=1e-6)


def test_the_rebuild_learns_a_planted_exponent_and_ignores_the_shipped_prior():
    def built(exponent):
        law = Planted(alpha=exponent, beta=exponent)
        tables = {
            "ab"[seed]: law.runs(*ladder(8), 0.004, seed).eval("flops = 6 * params * tokens")
            for seed in range(2)
        }
        found = [cut for cut in studies.cuts(tables, (100,)) if cut.track == "ladder"]
        return search.rebuild(replace(build_prior.SEARCH, rounds=2), found)[0]["exponent"]

    flat, steep = built(0.15), built(0.45)
    assert flat < build_prior.STARTS["exponent"].value < steep
    assert asdict(priors_of().loss).keys() == build_prior.STARTS.keys() | build_prior.UNBOUNDED.keys()


def test_the_centred_law_is_the_textbook_coupled_law():
    params, tokens = grid()
    centre = {"intercept": 1.1, "slope": -2.3, "balance": 0.4, "exponent": 0.2, "skew": 0.3, "outer": -0.4}
    loss = np.exp(coupled(centre, np.log(params / 1e8), np.log(tokens / 3e9))[0])
    fitted = losscast.fit(pd.DataFrame({"params": params, "tokens": tokens, "loss": loss}), "coupled")
    assert fitted.coefficients["k"] == pytest.approx(np.exp(-0.4), rel=0.01)
    far = np.exp(coupled(centre, np.log(1e11 / 1e8), np.log(1e13 / 3e9))[0])
    assert fitted.predict(params=1e11, tokens=1e13) == pytest.approx(far, rel=1e-4)
