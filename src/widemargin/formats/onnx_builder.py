"""Builds an ONNX graph from arithmetic, so that a kernel's one formula serves here too."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from importlib.metadata import version
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from widemargin.errors import import_extra
from widemargin.runtime.arrays import Matrix, UserData

if TYPE_CHECKING:
    from onnx import ModelProto, ValueInfoProto

Operand: TypeAlias = Matrix  # a node, or a number or array that becomes a constant

_OPSET = 20
_ML_OPSET = 3
_IR_VERSION = 9
_LARGEST_BYTES = 2**31 - 2**24  # what a protobuf message can hold


def _operator(name: str, *, swap: bool = False) -> Callable[[Node, Operand], Node]:
    return lambda self, other: self.graph.op(name, *(self, other)[:: -1 if swap else 1])


class Node:
    __array_ufunc__ = None

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph = graph
        self.name = name

    __add__, __radd__ = _operator("Add"), _operator("Add", swap=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swap=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swap=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swap=True)
    __matmul__ = _operator("MatMul")
    __gt__ = _operator("Greater")
    __lt__ = _operator("Less")


class Graph:
    """It also has the functions that `formula.evaluate` asks for."""

    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self._numbers = itertools.count()
        self._bytes = 0
        self._parts: dict[str, list[UserData]] = {"nodes": [], "inputs": [], "outputs": [], "initializer": []}

    def _typed(self, name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> ValueInfoProto:
        return self.onnx.helper.make_tensor_value_info(
            name, self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["rows", *shape]
        )

    def input(self, name: str, dtype: DTypeLike, width: int) -> Node:
        self._parts["inputs"].append(self._typed(name, dtype, (width,)))
        return Node(self, name)

    def output(self, name: str, node: Node, dtype: DTypeLike, *shape: int) -> None:
        while name in {entry.name for entry in self._parts["inputs"]}:
            name += "_"
        self._parts["nodes"].append(self.onnx.helper.make_node("Identity", [node.name], [name]))
        self._parts["outputs"].append(self._typed(name, dtype, shape))

    def _name(self, value: Operand) -> str:
        if isinstance(value, Node):
            return value.name
        self._bytes += 8 * int(np.prod(np.shape(value)))
        if self._bytes > _LARGEST_BYTES:
            raise ValueError("An ONNX file cannot hold this model: its dense support vectors take more than 2 GiB.")
        array = np.asarray(value.toarray() if sp.issparse(value) else value)
        name = f"{next(self._numbers)}/constant"
        self._parts["initializer"].append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def op(self, kind: str, *inputs: Operand, **attributes: UserData) -> Node:
        name = f"{next(self._numbers)}/{kind}"
        self._parts["nodes"].append(
            self.onnx.helper.make_node(kind, list(map(self._name, inputs)), [name], **attributes)
        )
        return Node(self, name)

    def cast(self, node: Node, dtype: DTypeLike = np.float64) -> Node:
        return self.op("Cast", node, to=self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def sum(self, node: Node, axis: int, *, keep: bool = False) -> Node:
        return self.op("ReduceSum", node, np.array([axis]), keepdims=int(keep))

    def exp(self, node: Operand) -> Node:
        return self.op("Exp", node)

    def tanh(self, node: Operand) -> Node:
        return self.op("Tanh", node)

    def sqrt(self, node: Operand) -> Node:
        return self.op("Sqrt", node)

    def power(self, node: Operand, exponent: int) -> Node:
        return self.op("Pow", node, float(exponent))

    def model(self) -> ModelProto:
        helper = self.onnx.helper
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid("ai.onnx.ml", _ML_OPSET)]
        producer = {"producer_name": "widemargin", "producer_version": version("widemargin")}
        return helper.make_model(
            helper.make_graph(name="widemargin", **self._parts),
            opset_imports=opsets,
            ir_version=_IR_VERSION,
            **producer,
        )
