"""Scores a fitted model as scikit-learn's search does, failures included."""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Number
from typing import TypeAlias, cast

from sklearn.base import BaseEstimator
from sklearn.metrics import check_scoring, get_scorer
from sklearn.model_selection import GridSearchCV

from widemargin.runtime import threads
from widemargin.search.folds import Rows, Side

Scorer: TypeAlias = Callable[..., object]
Scores: TypeAlias = float | dict[str, float]  # of one metric, or of several by name


@dataclass(frozen=True)
class Scoring:
    scorer: Scorer
    named: dict[str, Scorer]  # empty unless ``scoring`` is a list or a dict
    metric: str | None  # which of several scores to rank by; otherwise the first
    error_score: float | None  # None to raise
    sides: tuple[Side, ...]
    sees_only_predictions: bool  # a user's function may also look at the model or the rows

    @classmethod
    def of(cls, search: GridSearchCV) -> Scoring:
        scoring = search.scoring
        raises = search.error_score == "raise"
        scorer = scoring if callable(scoring) else check_scoring(search.estimator, scoring, raise_exc=raises)
        named = {}
        if isinstance(scoring, list | tuple):
            named = {name: get_scorer(name) for name in scoring}
        elif isinstance(scoring, dict):
            named = {name: check_scoring(search.estimator, one) for name, one in scoring.items()}
        if named:
            require_one_metric(search.refit, named)

        made_by_make_scorer = type(get_scorer("accuracy"))
        calls_score = type(check_scoring(search.estimator, allow_none=True))
        scorers = named.values() if named else [scorer]
        return cls(
            scorer=scorer,
            named=named,
            metric=search.refit if isinstance(search.refit, str) else None,
            error_score=None if raises else search.error_score,
            sides=("test", "train") if search.return_train_score else ("test",),
            sees_only_predictions=all(isinstance(one, (made_by_make_scorer, calls_score)) for one in scorers),
        )

    def score(self, model: BaseEstimator, X: Rows, y: Rows, arguments: Mapping[str, object]) -> Scores:
        inputs = (X,) if y is None else (X, y)
        try:
            scores = self.scorer(model, *inputs, **arguments)
        except Exception:
            if self.error_score is None:
                raise
            return self._failed(traceback.format_exc())
        if not isinstance(scores, dict):
            return _as_number(scores, self.scorer)
        checked = {}
        for name, score in scores.items():
            is_traceback = bool(self.named) and isinstance(score, str) and self.error_score is not None
            checked[name] = self._failed(score) if is_traceback else _as_number(score, name)
        return checked

    def _failed(self, details: str) -> float:
        threads.checkpoint()  # running out of time is no failure of the scorer
        warnings.warn(
            "Scoring failed. The score on this train-test partition for these parameters will be set to "
            f"{self.error_score}. Details: \n{details}",
            UserWarning,
            stacklevel=2,
        )
        return cast(float, self.error_score)

    def to_rank_by(self, scores: Scores) -> float:
        if not isinstance(scores, dict):
            return scores
        if self.metric is not None and self.metric in scores:
            return scores[self.metric]
        return next(iter(scores.values()))


def require_one_metric(refit: object, names: Collection[str]) -> None:
    """With several metrics, ``refit`` must say which one decides."""
    if refit is False or callable(refit) or (isinstance(refit, str) and refit in names):
        return
    raise ValueError(
        "For multi-metric scoring, the parameter refit must be set to a scorer key or a callable to refit an "
        "estimator with the best parameter setting on the whole data and make the best_* attributes available for "
        f"that metric. If this is not needed, refit should be set to False explicitly. {refit!r} was passed."
    )


def _as_number(score: object, scorer: object) -> float:
    if hasattr(score, "item"):
        with suppress(ValueError):  # an array of several values
            score = score.item()
    if not isinstance(score, Number):
        raise ValueError(f"scoring must return a number, got {score} ({type(score)}) instead. (scorer={scorer})")
    return cast(float, score)
