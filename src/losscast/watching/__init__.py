"""A run in progress: where it will end, and whether it is on track.

At a share t of the plan:

    ln L(t) = ln(E + A/S(t)^a) - annealing * cooled(t) + wander + drift + noise

S is the area under a power of the learning rate. `cooled` is how much of the fall in the rate has paid off,
which it does with a lag (`Stages`). The form follows Tissue et al. 2024 and Luo et al. 2025. `Wander` is
the noise that neighbouring points share, a Matérn process in log tokens. The log is averaged into 32 bins,
without its spikes and its first sixteenth, and fitted by the same `laplace`.

Smaller runs enter twice (`Outlook`). The four most alike are cut at the same share and forecast in the same
way, and their misses shift and scale this run's forecast. Then the end is multiplied by `forecast`'s
distribution, with a small chance that this does not apply. Before the first point, the answer is
`forecast`'s.

A lasting step (`steps`) counts if the law, the wander and the smaller runs do not explain it, it shows from
the curve before it, and it is several times the run's own wander. Beside smaller runs that bar is lower,
since what they share with it is taken off. At the lowest rates, a loss that only flattens is no fault. Once
counted, it stands while half of it remains, so that no alarm flickers. A run is also off track if its curve
and the forecast disagree with 99% probability, or if twice the smaller runs' remaining fall would not bring
it to the forecast.

Blow-ups need no model (`trouble`). Each series is held against its best level so far, which a training loss
slowly forgets, since the order of the data moves it. A rise has stayed after 3 points and 0.5% of the plan,
or 100 steps, unless it is falling. `pace` splits the log into stretches of one speed, on a running median
that ignores pauses.

From a checkpoint, the rise with which a loss opens is taken off, as far as it grows no faster than 1.5
times its mean slope so far, or 3 times during the warm-up. The detectors and the curve's model see what is
left. Half of the recent rise is expected to go on. The cooldown's gain is less sure than in a fresh run,
and one chance in five is given to a further fall, of 4% for each e-fold of tokens to come.
"""
