"""The best learning rate and other settings.

`tune` takes each cell's best settings as a mean in logs, weighting a run by exp(-excess loss / 0.2%), or
more evenly on a coarse grid. At the grid's edge it follows the bend of the last three points, for at most
one more step. Across cells, a setting is a power law in N and D with normal priors on its exponents, plus a
random walk. The rate's priors are learnt. The batch's are set by hand from Li et al. 2025, and the others'
are centred on zero. The advice minimises the expected loss over the sweep's own profiles and a learnt one.
It never rises with tokens where the sweep's sizes and tokens lie on one line. The rate's range is for a
rate within 0.03% of the best loss.
"""
