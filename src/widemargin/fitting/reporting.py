"""From the solutions of a fit's problems to its report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from widemargin.models.report import Certificate, FitReport
from widemargin.solvers.solution import Solution


def report_of(solutions: Sequence[Solution], plan: str) -> FitReport:
    """Its ``seconds`` are for the caller to fill in."""
    unfinished = [solution.status for solution in solutions if solution.status != "converged"]
    proof = Certificate.total([solution.certificate for solution in solutions])
    if not proof.is_known:
        unfinished = ["max_time"]
    slowest = max(solutions, key=lambda solution: solution.effort.iterations)
    history = slowest.effort.history
    if slowest.certificate.is_known and (not history or history[-1][0] < slowest.effort.iterations):
        history += ((slowest.effort.iterations, slowest.certificate.kkt_violation),)
    return FitReport(
        **vars(proof),
        status=unfinished[0] if unfinished else "converged",
        iterations=sum(solution.effort.iterations for solution in solutions),
        seconds=0.0,
        kernel_values=sum(solution.effort.kernel_values for solution in solutions),
        history=history,
        plan=plan,
    )


def tally(routes: Iterable[tuple[str, int]], noun: str) -> str:
    """One line for several problems, from each route and how many took it."""
    counts: Counter[str] = Counter()
    for route, count in routes:
        counts[route] += count
    if counts.total() == 1:
        return next(iter(counts))
    return "; ".join(f"{count:,} {noun}{'s' if count > 1 else ''} by {route}" for route, count in counts.most_common())
