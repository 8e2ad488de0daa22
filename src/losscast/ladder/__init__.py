"""Which runs to train next, as plain data.

`design` simulates the ladder nine times, from a typical study or from your runs' posterior, and reports the
median width. For the next runs it conditions the posterior covariance on each candidate, and picks greedily
by the fall in the target's variance, under several exchange rates between variance and FLOPs.
"""
