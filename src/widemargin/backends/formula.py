"""A kernel's formula as data, so that one definition can be compiled or run on arrays.

A formula is a scalar map over *primitives*, which are sums over the features of two rows.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

# Whatever a formula is run on: arrays, vector registers, enclosures, polynomials or the nodes of a graph.
Operand: TypeAlias = Any
Tree: TypeAlias = tuple[Any, ...]  # the name of an operation, and then its subtrees and plain numbers

DOT = "dot"
SQUARED_DISTANCE = "squared_distance"
MANHATTAN = "manhattan"
CHI_SQUARED = "chi_squared"
COSINE = "cosine"
PRIMITIVES = (DOT, SQUARED_DISTANCE, MANHATTAN, CHI_SQUARED, COSINE)


def _operator(name: str, *, swap: bool = False) -> Callable[[Term, Term | float], Term]:
    def method(self: Term, other: Term | float) -> Term:
        if swap:
            return Term((name, _tree(other), self.tree))
        return Term((name, self.tree, _tree(other)))

    return method


def _tree(term: Term | float) -> Tree:
    return term.tree if isinstance(term, Term) else ("number", float(term))


class Term:
    """An expression that records what is done to it."""

    __array_ufunc__ = None  # makes NumPy scalars defer to the operators below

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    __add__ = _operator("add")
    __radd__ = _operator("add", swap=True)
    __sub__ = _operator("sub")
    __rsub__ = _operator("sub", swap=True)
    __mul__ = _operator("mul")
    __rmul__ = _operator("mul", swap=True)
    __truediv__ = _operator("truediv")
    __rtruediv__ = _operator("truediv", swap=True)

    def __neg__(self) -> Term:
        return self * -1.0

    def __pow__(self, exponent: int) -> Term:
        if isinstance(exponent, Term) or not float(exponent).is_integer():
            raise TypeError(f"A formula takes only whole powers, not {exponent!r}. For a root, use .sqrt().")
        if exponent < 0:
            return 1 / self**-exponent
        return Term(("power", self.tree, int(exponent)))

    def _refuse_to_branch(self, *_: object) -> NoReturn:
        raise TypeError("A formula is traced once for all rows, so it cannot compare or branch on their values.")

    __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_to_branch

    def exp(self) -> Term:
        return Term(("exp", self.tree))

    def tanh(self) -> Term:
        return Term(("tanh", self.tree))

    def sqrt(self) -> Term:
        return Term(("sqrt", self.tree))


class Pair:
    """The primitives of two rows ``x`` and ``z``, from which a kernel builds its formula."""

    dot = Term((DOT,))
    squared_distance = Term((SQUARED_DISTANCE,))
    manhattan = Term((MANHATTAN,))
    chi_squared = Term((CHI_SQUARED,))  # the sum of (x - z)^2 / (x + z)
    cosine = Term((COSINE,))  # x.z / (|x| |z|), and 0 if either row is all zeros


@dataclass(frozen=True)
class Formula:
    """An expression with its numbers taken out, so that changing one needs no new compilation."""

    shape: Tree
    numbers: tuple[float, ...]

    @classmethod
    def of(cls, term: Term | float) -> Formula:
        numbers: list[float] = []

        def lift(tree: Tree) -> Tree:
            if tree[0] == "number":
                numbers.append(tree[1])
                return ("number", len(numbers) - 1)
            return tuple([lift(part) if isinstance(part, tuple) else part for part in tree])

        shape = lift(_tree(term))
        return cls(shape, tuple(numbers))

    @property
    def decays(self) -> bool:
        """Whether it is the exponential of a negative number times a distance, as the RBF kernel's is."""
        shapes = [("exp", ("mul", ("number", 0), (name,))) for name in (SQUARED_DISTANCE, MANHATTAN, CHI_SQUARED)]
        return self.shape in shapes and self.numbers[0] < 0

    @property
    def primitives(self) -> tuple[str, ...]:
        return primitives_of(self.shape)

    @property
    def ignores_shifts(self) -> bool:
        """Whether subtracting one vector from both rows leaves the value as it is."""
        return set(self.primitives) <= {SQUARED_DISTANCE, MANHATTAN}


@functools.cache
def operations_of(shape: Tree) -> frozenset[str]:
    """The names of all the operations and primitives in a formula."""
    return frozenset({shape[0]}).union(*(operations_of(part) for part in shape if isinstance(part, tuple)))


@functools.cache
def primitives_of(shape: Tree) -> tuple[str, ...]:
    return tuple(name for name in PRIMITIVES if name in operations_of(shape))


def evaluate(shape: Tree, primitives: Mapping[str, Operand], numbers: Operand, math: object) -> Operand:
    """Run a formula. ``math`` supplies ``exp``, ``tanh``, ``sqrt`` and ``power``, as NumPy does."""
    name, *parts = shape
    if name == "number":
        return numbers[parts[0]]
    if name in PRIMITIVES:
        return primitives[name]
    arguments = [evaluate(p, primitives, numbers, math) if isinstance(p, tuple) else p for p in parts]
    library = operator if hasattr(operator, name) else math
    return getattr(library, name)(*arguments)
