"""One recipe against another.

`compare` models paired differences in log loss. A `Gap` fades by a share for each decade of compute, and
departs from that by a trend in compute, a trend in tokens per parameter, a random walk and scatter at each
size. Departures are in proportion to the gap, with heavy tails, and a small gap may double or treble. Runs
at several ratios show their own trend in tokens per parameter. Gaps in a score have their own constants.
Three sizes can show a steep, steady trend, which is followed up to the largest and no further. The ladder's
curve matches unequal runs, and turns a gap or a speed into compute. A steady gap is a growing multiplier,
because the curve flattens.

Each change either does nothing, to within about 0.1%, or has a real effect, and the share that do is learnt
from the batch (Scott and Berger 2010). The chance shown counts doing nothing against whichever side leads
(Stephens 2017), so it is 50% until a gap stands out of the noise. Along a chain of changes, a lucky run
raises one gap and lowers the next, so gains in a row count against noise. With at least 2 repeats and 5
changes, so do gaps that lie close together.

The end of a noisy curve is a line in log loss and log steps. It is fitted over the longest last stretch, up
to 40% of the run, that agrees with every shorter one (Lepski 1991). An evaluation stands as it is.
"""
