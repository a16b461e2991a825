"""Decides from a training table what the task is, and what to do with each column."""

from __future__ import annotations

import collections
import re

import numpy as np

from widemargin.columns.schema import MOST_CATEGORIES, Cells, Column, Schema, decimal_mark
from widemargin.columns.task import MOST_NUMBERED_CLASSES, Roles, is_class_like
from widemargin.runtime.arrays import Array
from widemargin.tables import cells
from widemargin.tables.table import Table

_ID_NAME = re.compile(r"(?i:^(.*[\W_])?(id|uuid|index|key|no\.?|unnamed: 0|rownames?)$|^id[\W_])|[a-z](Id|ID)$")


def infer_schema(table: Table, roles: Roles) -> tuple[Schema, Cells]:
    def positions(option: str) -> set[int]:
        return {table.require(name, f"--{option}") for name in getattr(roles, option)}

    source, batch = table.source, table.whole()
    if roles.target is None and roles.task != "novelty":
        raise ValueError(f"Name the column to predict with --target. {source.name} has {', '.join(table.names[:30])}.")
    target = len(table.names) if roles.target is None else table.require(roles.target, "--target")
    used = sorted((positions("features") or set(range(len(table.names)))) - positions("ignore") - {target})
    decimal = decimal_mark(batch, used + [target] * (roles.target is not None))
    data = Cells(batch, decimal, (*cells.MISSING, *map(cells.name_key, source.reading.missing)))
    forced = dict.fromkeys(positions("categorical"), "categories") | dict.fromkeys(positions("numeric"), "numbers")
    columns, outcomes = [], collections.defaultdict(list)
    for at in used:
        outcome, column = _judge(data, at, forced.get(at), is_chosen=bool(roles.features))
        outcomes[outcome].append(
            table.names[at] + (f" ({len(column.categories)})" if column and column.categories else "")
        )
        columns += [column] if column else []
    for outcome, names in outcomes.items():
        source.notes.append(
            f"{outcome}: {', '.join(names[:25])}{f' and {len(names) - 25} more' if names[25:] else ''}."
        )
    if not columns:
        raise ValueError(f"{source.name} has no column to learn from. If its cells are not split, pass --delimiter.")
    goal = Column("", target) if roles.target is None else _judge_target(data, target, roles.task)
    return Schema(columns, goal, len(table.names), decimal, data.missing), data


def _mostly_numbers(data: Cells, at: int) -> Array | None:
    """The values, if this is a column of numbers. A few cells of text in one are an error, not categories."""
    values, bad = cells.numbers(data.batch.columns[at], data.decimal, data.missing)
    present = np.count_nonzero(~np.isnan(values))
    if bad.any() and bad.sum() > 0.1 * present:
        words = cells.spellings(data.batch.columns[at].filter(bad))[0]
        if bad.sum() > present / 2 or len(words) > max(3, len(np.unique(values)) / 10):
            return None
    return data.numbers(at, f"; if the column holds names, pass --categorical {data.batch.table.names[at]!r}")


def _judge(data: Cells, at: int, forced: str | None, *, is_chosen: bool) -> tuple[str, Column | None]:
    name = data.batch.table.names[at]
    values = data.numbers(at) if forced == "numbers" else None if forced else _mostly_numbers(data, at)
    if values is not None:
        present = values[~np.isnan(values)]
        if not len(present):
            return "Left out, as empty", None
        is_unique = len(np.unique(present)) > 0.95 * len(present) and (present == present.round()).all()
        is_counter = len(present) >= 10 and present[0] in (0, 1) and (np.diff(present) == 1).all() and at == 0
        is_alone = len(data.batch.table.names) <= 2
        if is_unique and (is_counter or _ID_NAME.search(name)) and not (forced or is_chosen or is_alone):
            return "Left out, as identifiers (--numeric keeps one)", None
        gaps = len(present) < len(values)
        return "Numbers" + ", with the median for missing cells" * gaps, Column(name, at)
    counts, spelt = data.levels(at)
    distinct, given = len(counts.keys() - {""}), counts.total() - counts[""]
    if not forced and distinct >= 10 and distinct > given / 2:
        return "Left out, as identifiers or free text (--categorical keeps one)", None
    common = sorted(counts, key=lambda key: (-counts[key], key))[:MOST_CATEGORIES]
    outcome = "Categories" + ", of which only the most common are kept" * (len(counts) > len(common))
    return outcome, Column.of_categories(name, at, common, spelt)


def _judge_target(data: Cells, at: int, task: str | None) -> Column:
    name = data.batch.table.names[at]
    if task == "regression":
        data.numbers(at)
    elif task is None:
        values, bad = cells.numbers(data.batch.columns[at], data.decimal, data.missing)
        if len(np.unique(values[np.isfinite(values)])) > MOST_NUMBERED_CLASSES or bad.sum() < 0.02 * len(bad):
            data.numbers(at, "; if the target holds names, pass --task classification")
        if np.isnan(values).all():
            raise ValueError(f"{data.batch.table.source.name}: the target column {name!r} is empty.")
        task = "classification" if bad.any() or is_class_like(values) else "regression"
    if task == "regression":
        return Column(name, at)
    has_names = cells.numbers(data.batch.columns[at], data.decimal, data.missing)[1].any()
    counts, spelt = data.levels(at, none_is_a_name=bool(has_names))
    return Column.of_categories(name, at, list(counts.keys() - {""}), spelt)
