"""The inputs of an ONNX graph, and the preprocessing that makes features of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from widemargin.columns.model import DataModel
from widemargin.columns.preprocessing import SparsePreprocessor, TablePreprocessor
from widemargin.formats.onnx_builder import Graph, Node

if TYPE_CHECKING:
    from widemargin.columns.schema import Column


def features(graph: Graph, model: DataModel, width: int) -> Node:
    step = model.preprocessor
    if model.schema is None:
        X = graph.input("X", np.float64, width)
        return X / step.scales_for(width) if isinstance(step, SparsePreprocessor) else X
    assert isinstance(step, TablePreprocessor)
    numbers = []
    blocks = []
    for column in model.schema.columns:
        if column.categories:
            blocks.append(_indicators(graph, column, list(model.schema.missing)))
        else:
            numbers.append(graph.input(column.name, np.float64, 1))
    if numbers:
        values = graph.op("Concat", *numbers, axis=1)
        filled = graph.op("Where", graph.op("IsNaN", values), step.medians_, values)
        blocks.insert(0, (filled - step.means_) / step.scales_)
    return graph.op("Concat", *blocks, axis=1)


def _indicators(graph: Graph, column: Column, missing: Sequence[str]) -> Node:
    codes = {}
    for code, (category, spellings) in enumerate(zip(column.categories, column.spellings, strict=True)):
        for text in [*spellings, *([category] if category else missing)]:
            # ONNX has no portable way to fold letter case, so the usual spellings are listed.
            codes.update(dict.fromkeys([text, text.lower(), text.upper(), text.title()], code))
    mapping = {"keys_strings": list(codes), "values_int64s": list(codes.values()), "default_int64": -1}
    coded = graph.op("LabelEncoder", graph.input(column.name, object, 1), domain="ai.onnx.ml", **mapping)
    return graph.cast(graph.op("Equal", coded, np.arange(len(column.categories))))
