"""The best guess we can defend for a run not yet trained. docs/method.md has the outline.

A run is one of `Points`: its log active size N, log tokens D, and log sparsity, which is total over active
size.

    ln L = ln f + misfit + model effect + drift + noise
    f = E + (A/N'^a + B/D'^b)^k,  E >= 0

The law (`CoupledLaw`) is written in named coordinates around the runs' weighted centre. Runs measure three
of them well: the `intercept`, the `slope`, and the `balance` of size against data. They measure the
`exponent`, its `skew` between size and data, and the `outer` power k badly. Those decide how the curve
bends, and that is where the prior matters. The prior on the intercept is flat, so the unit of loss changes
nothing.

N' and D' are the parameters and tokens that do work:

- `embeddings`: the part of a small model that is embedding or head (Pearce and Song 2024).
- `warmup`: the part of a short run that goes to getting started.
- `expert_gain`, `expert_bend`, `expert_fade`: what idle experts add to size, how soon more stop helping,
  and how that changes with size. It is zero for a dense model.

The error terms:

- `Misfit`: the law's smooth error: a Gaussian process with a squared-exponential kernel.
- `ModelEffect`: what the runs of one model share, such as an awkward depth.
- `Noise`: a run's own luck. Seeds measure it. Branches off one trunk share it, as far as they share tokens.
- `Growth`: the scale of those three. It grows as a power of (largest compute / compute), and again with few
  tokens per parameter, up to 50 times. So small and starved runs count for less.
- `Drift`: the law's error where there are no runs.

Drift's standard deviation grows with the decades of compute past the largest run, and with the decades of
size, tokens per parameter and sparsity outside the runs' range. It grows with the curve's slope and the
runs' scatter, and one family in six drifts several times further. Four more things raise it:

- Your own check. A share of the held-out miss that the model did not expect is added for each decade, and
  at least 0.3 decades' worth. This is the only drift among the runs.
- A target with few tokens per parameter, whose loss hangs on its batch and warm-up.
- Tiny runs, by the usual drift for each decade under the smallest backtest (`tiny-runs`).
- A slope outside every published text study's, which may return to the usual one (`odd-slope`).

The forecast averages over the `hypotheses`, by their marginal likelihood:

- typical: has the studies' shape, and their steepness for its compute.
- atypical: is the same with a wider spread, which gives the prior heavy tails.
- rescaled: has their shape at any steepness, as with bytes or tiny models.
- unusual: has any shape.
- exact: has any shape, and no misfit.
- additive: is the same, with k = 1.

The prior on the balance is stated as the best tokens per parameter about three decades past the runs'
centre, where teams agree: the published studies span 9 to 56. It is tight for "typical", and wide for the
last three, unless `--prior none` drops it.

Each is crossed with a grid of noise levels, and the first four with a grid of misfit sizes. Clean runs that
contradict the studies move the weight to the last three. When the runs cannot decide, several keep weight,
and the interval spans them. `--prior none` keeps only the last three, with a weak prior that keeps the
exponents sane; the error terms stay as learnt. The caution `leans-on-prior` appears when that would change
the answer.

A table with one variable is laid along 20 tokens per parameter, with the balance and the skew fixed. If it
gives only sizes or only tokens, its compute is unknown, so "typical" is no likelier than "rescaled".

Given a hypothesis, the error terms integrate out exactly, and `laplace` approximates the posterior of the
coordinates. The cut at E = 0 is matched by moments. Runs that fall ever faster put the mode beyond that
cut, on a curve that reaches zero, so there the law is linearised at the mean after the cut. A run over two
standard deviations from what the others predict is down-weighted, and the fit is repeated once. Beyond 150
runs, near neighbours are averaged, so time grows only with the rows.

The predictive distribution is a `mixture` of Gaussians in ln L. The forecast is its median, lowered where
needed so that it never rises with size or tokens (`monotone`). The interval is its central quantiles for
one new run, noise included. `Forecast.draws` gives joint draws of the curve without that noise.

First each run is judged against the others (`outliers`). It is either on their curve or, one time in
twenty, spoilt by any amount. The likeliest culprit is set aside, and then the next, up to four, or any
number among over 150 runs. One is named if it is off by over 2%, with odds of 4 to 1 both that it is spoilt
and against any other explanation of the same misfit. Where two runs could be at fault, both are mentioned
and neither is named. All the runs of one size may be named together. Several of the largest that are off
alike are a bend, and stay in. This takes five runs. Every answer leaves the named ones out. If one is the
largest, the trouble may come with scale, so the interval also covers the answer with it.

Then the model is refitted twice, and predicts the runs that it did not see. It first leaves out a middle
size, then the largest size, with any others that cost over about half as much. Where runs share budgets, or
have over 12 sizes, whole budgets are left out in place of sizes. Runs with 5 to 1,000 tokens per parameter
are judged, unless the others all share one ratio far from theirs. A run is far out if it lies outside its
98% interval and was missed by over 1%, or 2% for a middle size.

The best size. The best ratio lies under any at which the loss rises with the ratio, so the posterior of
that tilt gives its median and its interval. Scatter and a random walk are added, since published valleys
wander around any law. Runs along one line say nothing of the ratio, so their interval also takes in unusual
data. `Frontier` holds the median at each budget, limited so that both the size and the tokens grow. It
changes no forecast.

A score is chance + (ceiling - chance) * sigmoid(a line in progress), with a grid posterior. Progress is a
learnt blend of the fall in log loss and the decades of compute. Draws of the loss pass through draws of the
curve, whose own error grows with the gain that it forecasts. Its check repeats both steps without the
largest runs, passes within 3 points and fails beyond 8. If the runs are at chance, two thirds of the draws
also rise steeply, with their midpoint between 1e22 and 3e24 FLOPs, or later if the runs are near that. The
scored runs barely reach that far. A third of the draws do so for a score that is flat, or only just taking
off. One that is flat above 90% is at its ceiling.

From a checkpoint, the law is the same, with its tokens' part replaced by a term of either sign: a change in
log loss for each e-fold of tokens, which may fade or grow with them, and may differ with size. Its priors
are wide and set by hand. A base's own loss centres the prior on that change. Each base has a level of its
own, and the drift past the runs goes by tokens.
"""
