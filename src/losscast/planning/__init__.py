"""What to train. A request is solved, rounded to an architecture, and then evaluated once.

`plan` minimises along the budget line, and a goal is the inverse of that. A valley is so flat that the
misfit's wiggles could move its bottom severalfold, so the size is chosen on the law alone, tilted to lie on
the frontier. The loss that it reports is the forecast's. Other budgets are compared in joint draws. With
`--unique-tokens`, intervals also allow for repeats wearing out 3 times faster or slower than Muennighoff et
al. found.
"""
