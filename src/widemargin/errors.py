"""The exceptions that callers may want to catch by name."""

from importlib import import_module
from types import ModuleType


class NotSeparableError(ValueError):
    """A hard margin was asked for, but no boundary separates the classes.

    It is a ``ValueError``. A finite ``C`` gives a soft margin, which always exists.

    Examples
    --------
    >>> from widemargin import SVC, NotSeparableError
    >>> try:
    ...     SVC(kernel="linear", C=float("inf")).fit([[0.0], [1.0], [2.0]], [0, 1, 0])
    ... except NotSeparableError:
    ...     print("no threshold parts these classes")
    no threshold parts these classes
    """


class InvalidKernelError(ValueError):
    """A solver that needs a positive semi-definite kernel has met a negative eigenvalue."""

    def __init__(
        self, message: str = "The kernel is not valid: its matrix has negative eigenvalues. See check_kernel."
    ) -> None:
        super().__init__(message)


class MissingExtraError(ImportError):
    """A feature needs a package that is not installed."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module.split('.')[0]}, which comes with widemargin's '{extra}' extra. In your clone of "
            f"widemargin, run: pip install '.[{extra}]'"
        ) from error
