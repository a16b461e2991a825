"""Decides from a training table what the task is, and what to do with each column."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from widemargin.columns.cells import MISSING_KEY, Cells, decimal_mark
from widemargin.columns.schema import Column, Schema
from widemargin.columns.task import MOST_NUMBERED_CLASSES, Roles, are_whole, is_class_like
from widemargin.runtime.arrays import Array
from widemargin.tables.cells import MISSING, name_key, spellings
from widemargin.tables.table import Table
from widemargin.tables.wording import MOST_LISTED_NAMES, shortened_list

MOST_CATEGORIES = 200  # each becomes a dense feature
_MOST_NAMES_IN_NOTE = 25  # keeps a note to a few lines

# Words among numbers are faults, and not categories, if they are rare or are a few that recur, like "unknown".
_RARE_WORD_SHARE = 0.1
_FEW_WORDS = 3
_NUMBERS_PER_WORD = 10  # a column with many distinct numbers may have more than a few
_RARE_WORD_SHARE_IN_TARGET = 0.02  # lower, as a small class may well have a word for its label

_IDENTIFIER_NAME = re.compile(r"(?i:^(.*[\W_])?(id|uuid|index|key|no\.?|unnamed: 0|rownames?)$|^id[\W_])|[a-z](Id|ID)$")
_IDENTIFIER_DISTINCT_SHARE = 0.95  # below 1, as a few rows may be repeated
_LEAST_IDENTIFIERS = 10  # fewer values can count up, or all differ, by chance


class _Verdict(NamedTuple):
    note: str  # heads the list of the columns that were treated so
    column: Column | None = None  # None if it is left out


def infer_schema(table: Table, roles: Roles) -> tuple[Schema, Cells]:
    """Read the whole table. What was decided is added to its source's notes."""
    source = table.source
    batch = table.whole()
    target_at = _target_position(table, roles)
    candidates = _positions(table, roles.features, "--features") or set(range(len(table.names)))
    used = sorted(candidates - _positions(table, roles.ignore, "--ignore") - {target_at})

    read = used if roles.target is None else [*used, target_at]
    missing = (*MISSING, *map(name_key, source.reading.missing))
    cells = Cells(batch, decimal_mark(batch, read), missing)

    columns = _judge_features(cells, used, roles)
    if not columns:
        raise ValueError(f"{source.name} has no column to learn from. If its cells are not split, pass --delimiter.")
    target = Column("", target_at) if roles.target is None else _judge_target(cells, target_at, roles.task)
    return Schema(columns, target, len(table.names), cells.decimal, cells.missing), cells


def _target_position(table: Table, roles: Roles) -> int:
    if roles.target is not None:
        return table.require(roles.target, "--target")
    if roles.task == "novelty":
        return len(table.names)  # past the end, so that it is no column's
    names = ", ".join(table.names[:MOST_LISTED_NAMES])
    raise ValueError(f"Name the column to predict with --target. {table.source.name} has {names}.")


def _positions(table: Table, names: tuple[str, ...], option: str) -> set[int]:
    return {table.require(name, option) for name in names}


def _judge_features(cells: Cells, used: list[int], roles: Roles) -> list[Column]:
    table = cells.batch.table
    categorical = _positions(table, roles.categorical, "--categorical")
    numeric = _positions(table, roles.numeric, "--numeric")
    has_one_feature = len(table.names) <= 2
    keep_identifiers = bool(roles.features) or has_one_feature

    columns = []
    names_by_note = defaultdict(list)
    for at in used:
        if at in numeric:
            verdict = _judge_numbers(cells, at, cells.numbers(at), keep_identifiers=True)
        elif at in categorical:
            verdict = _judge_categories(cells, at, keep_identifiers=True)
        else:
            verdict = _judge_by_content(cells, at, keep_numbered_identifiers=keep_identifiers)

        name = cells.name(at)
        if verdict.column is not None:
            columns.append(verdict.column)
            if verdict.column.categories:
                name += f" ({len(verdict.column.categories)})"
        names_by_note[verdict.note].append(name)

    for note, names in names_by_note.items():
        table.source.notes.append(f"{note}: {shortened_list(names, _MOST_NAMES_IN_NOTE)}.")
    return columns


def _judge_by_content(cells: Cells, at: int, *, keep_numbered_identifiers: bool) -> _Verdict:
    values, is_word = cells.numbers_and_words(at)
    if not is_word.any():
        return _judge_numbers(cells, at, values, keep_identifiers=keep_numbered_identifiers)
    if _are_words_faults(cells, at, values, is_word):
        raise cells.number_fault(at, is_word, f"; if the column holds names, pass --categorical {cells.name(at)!r}")
    return _judge_categories(cells, at, keep_identifiers=False)


def _are_words_faults(cells: Cells, at: int, values: Array, is_word: Array) -> bool:
    present = np.count_nonzero(~np.isnan(values))
    if is_word.sum() <= _RARE_WORD_SHARE * present:
        return True
    if is_word.sum() > present / 2:
        return False
    words, _ = spellings(cells.batch.columns[at].filter(is_word))
    return len(words) <= max(_FEW_WORDS, len(np.unique(values)) / _NUMBERS_PER_WORD)


def _judge_numbers(cells: Cells, at: int, values: Array, *, keep_identifiers: bool) -> _Verdict:
    name = cells.name(at)
    present = values[~np.isnan(values)]
    if not len(present):
        return _Verdict("Left out, as empty")
    if not keep_identifiers and _are_identifiers(name, at, present):
        return _Verdict("Left out, as identifiers (--numeric keeps one)")
    if len(present) < len(values):
        return _Verdict("Numbers, with the median for missing cells", Column(name, at))
    return _Verdict("Numbers", Column(name, at))


def _are_identifiers(name: str, at: int, values: Array) -> bool:
    """Whether these are distinct whole numbers that count the rows in the first column, or are named like an ID."""
    counts_up = len(values) >= _LEAST_IDENTIFIERS and values[0] in (0, 1) and (np.diff(values) == 1).all()
    is_row_number = at == 0 and counts_up
    if not (is_row_number or _IDENTIFIER_NAME.search(name)):
        return False
    return are_whole(values) and len(np.unique(values)) > _IDENTIFIER_DISTINCT_SHARE * len(values)


def _judge_categories(cells: Cells, at: int, *, keep_identifiers: bool) -> _Verdict:
    levels = cells.levels(at)
    counts = levels.counts
    distinct = len(levels.present)
    filled_rows = counts.total() - counts[MISSING_KEY]
    hardly_repeats = distinct >= _LEAST_IDENTIFIERS and distinct > filled_rows / 2
    if hardly_repeats and not keep_identifiers:
        return _Verdict("Left out, as identifiers or free text (--categorical keeps one)")
    most_common_first = sorted(counts, key=lambda key: (-counts[key], key))
    column = Column.of_categories(cells.name(at), at, most_common_first[:MOST_CATEGORIES], levels.spellings)
    if len(counts) > MOST_CATEGORIES:
        return _Verdict("Categories, of which only the most common are kept", column)
    return _Verdict("Categories", column)


def _judge_target(cells: Cells, at: int, task: str | None) -> Column:
    if task is None:
        task = _infer_task(cells, at)
    if task == "regression":
        cells.numbers(at)  # raises at a word
        return Column(cells.name(at), at)
    _, is_word = cells.numbers_and_words(at)
    levels = cells.levels(at, none_is_a_name=bool(is_word.any()))
    return Column.of_categories(cells.name(at), at, levels.present, levels.spellings)


def _infer_task(cells: Cells, at: int) -> str:
    values, is_word = cells.numbers_and_words(at)
    if np.isnan(values).all():
        raise ValueError(f"{cells.batch.table.source.name}: the target column {cells.name(at)!r} is empty.")
    if not is_word.any():
        return "classification" if is_class_like(values) else "regression"
    has_many_numbers = len(np.unique(values[np.isfinite(values)])) > MOST_NUMBERED_CLASSES
    words_are_rare = is_word.sum() < _RARE_WORD_SHARE_IN_TARGET * len(values)
    if has_many_numbers or words_are_rare:
        raise cells.number_fault(at, is_word, "; if the target holds names, pass --task classification")
    return "classification"
