"""Solvers for ``sum(cost * loss(X @ w + b)) + l2 |w|^2 / 2 + l1 |w|_1``, where ``b`` is not penalised."""
