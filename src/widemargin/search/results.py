"""From the trials' outcomes to ``cv_results_`` and the best candidate."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from numbers import Integral

from sklearn.model_selection import GridSearchCV

from widemargin.search import sklearn_internals
from widemargin.search.candidates import Candidate, Outcome
from widemargin.search.sklearn_internals import Record, Table
from widemargin.search.trials import Trials


def folds_to_rank_on(trials: Trials, *, prefer_finished: bool) -> Sequence[int]:
    """All folds, unless time ran out. Then those on which the most scores can be compared, fold for fold."""
    fitted = [candidate.fitted_folds for candidate in trials.candidates if candidate.fitted_folds]
    if not trials.timetable.is_cut_short or not fitted:
        return trials.data.folds
    if prefer_finished and frozenset(trials.data.folds) in fitted:
        return trials.data.folds

    def worth(folds: frozenset[int]) -> tuple[int, int]:
        comparable = sum(1 for finished in fitted if folds <= finished)
        return comparable * len(folds), len(folds)

    best = max(dict.fromkeys(fitted), key=worth)
    return sorted(best)


def metric_names(trials: Trials) -> list[str]:
    """The names of several metrics, or none for a single one. A function's are known only from what it returned."""
    if trials.scoring.named:
        return list(trials.scoring.named)
    for candidate in trials.candidates:
        for outcome in candidate.outcomes.values():
            if isinstance(scores := outcome.scores["test"], dict):
                return list(scores)
    return []


def tabulate(search: GridSearchCV, trials: Trials, ranked_folds: Sequence[int]) -> Table:
    """``cv_results_`` of the candidates that were tried, or of the first if none was."""
    candidates = [candidate for candidate in trials.candidates if candidate.outcomes] or trials.candidates[:1]
    errors = [outcome.error for candidate in candidates for outcome in candidate.outcomes.values()]
    sklearn_internals.report_failures(errors, search.error_score)
    with warnings.catch_warnings():
        if not all(map(trials.is_finished, candidates)):
            warnings.filterwarnings("ignore", "One or more of the .* scores are non-finite")
        table = _table(search, trials, candidates, trials.data.folds)
        if len(ranked_folds) < len(trials.data.folds):
            narrower = _table(search, trials, candidates, ranked_folds)
            table.update({name: column for name, column in narrower.items() if not name.startswith("split")})
    return table


def _table(search: GridSearchCV, trials: Trials, candidates: list[Candidate], folds: Sequence[int]) -> Table:
    skipped = Outcome(dict.fromkeys(trials.scoring.sides, math.nan))
    metrics = metric_names(trials)
    records = [_record(candidate.outcomes.get(fold, skipped), metrics) for candidate in candidates for fold in folds]
    return sklearn_internals.tabulate(search, [candidate.parameters for candidate in candidates], len(folds), records)


def _record(outcome: Outcome, metrics: list[str]) -> Record:
    record: dict[str, object] = {"fit_time": outcome.fit_seconds, "score_time": outcome.score_seconds}
    for side, scores in outcome.scores.items():
        stands_for_all = bool(metrics) and not isinstance(scores, dict)  # the score of a failed or skipped trial
        record[f"{side}_scores"] = dict.fromkeys(metrics, scores) if stands_for_all else scores
    return record


def best_index(table: Table, refit: object, metric: str) -> int:
    if not callable(refit):
        return table[f"rank_test_{metric}"].argmin()
    index = refit(table)
    if not isinstance(index, Integral):
        raise TypeError("best_index_ returned is not an integer")
    if not 0 <= int(index) < len(table["params"]):
        raise IndexError("best_index_ index out of range")
    return int(index)
