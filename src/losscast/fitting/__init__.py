"""The textbook estimator: one named law, every run at equal weight, no prior.

`fit` minimises the Huber loss (delta 1e-3) of ln L, or squares of L. A grid over the nonlinear
coefficients, with the linear ones solved by non-negative least squares, gives the starts. Damped Newton
steps polish them. Derivatives come by complex step, so they equal the analytic ones to rounding. Standard
errors are the larger of the classical and the sandwich estimates. They are local, and understate the
lopsided uncertainty of A and B.
"""
