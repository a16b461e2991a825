"""The model file: a JSON header, raw arrays and a checksum. See docs/file-format.md."""

from __future__ import annotations

import hashlib
import json
import os
import struct

from sklearn.utils.validation import check_is_fitted

from widemargin.columns.consistency import check_data_model
from widemargin.columns.model import DataModel
from widemargin.estimators.base import Estimator
from widemargin.formats.atomic import replacing
from widemargin.formats.encoding import Decoder, Encoder
from widemargin.runtime.arrays import UserData

MAGIC = b"\x89widemargin\n"
VERSION = 2
_PREFIX = struct.Struct(f"<{len(MAGIC)}sIQ")  # magic, version, length of the header
_LONGEST_HEADER = 1 << 26  # bytes: parsing a longer one could take gigabytes
_DIGEST = 32  # bytes of SHA-256


def _require_fitted(model: object) -> None:
    check_is_fitted(model.estimator if isinstance(model, DataModel) else model)


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a fitted model. If this fails, any file that was at ``path`` is still there.

    Parameters
    ----------
    model : estimator
        Any fitted widemargin estimator, or a model that the command built. Of a search, its best estimator is
        saved. The kernel cannot be a Python function: the file holds no code.
    path : path-like
        Where to write.

    Examples
    --------
    >>> from widemargin import SVC, load, save
    >>> save(SVC().fit([[0.0], [1.0]], ["no", "yes"]), "answers.model")
    >>> load("answers.model").predict([[0.9]]).tolist()
    ['yes']
    """
    model = getattr(model, "best_estimator_", model)
    _require_fitted(model)
    encoder = Encoder()
    header = json.dumps(encoder.encode(model), allow_nan=False).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > _LONGEST_HEADER:
        raise ValueError(f"The model's labels and names take more than the {_LONGEST_HEADER >> 20} MiB allowed.")
    digest = hashlib.sha256()
    with replacing(path) as stream:
        for piece in (_PREFIX.pack(MAGIC, VERSION, len(header)), header, *encoder.pieces):
            digest.update(piece)
            stream.write(piece)
        stream.write(digest.digest())


def load(path: str | os.PathLike[str]) -> UserData:
    """Read a model that `save` or the command wrote. No code in the file can run.

    Parameters
    ----------
    path : path-like
        A file from this release or any earlier one.

    Returns
    -------
    model : estimator or DataModel
        What was saved.

    Raises
    ------
    ValueError
        If the file is not a model, is damaged, or comes from a newer release.

    Examples
    --------
    >>> from widemargin import SVR, load, save
    >>> save(SVR(C=10).fit([[0.0], [1.0]], [0.0, 1.0]), "line.model")
    >>> load("line.model")
    SVR(C=10)
    """
    with open(path, "rb") as stream:
        prefix = stream.read(_PREFIX.size)
        if not prefix.startswith(MAGIC):
            raise ValueError(f"{path} is not a widemargin model file.")
        _, version, length = _PREFIX.unpack(prefix.ljust(_PREFIX.size, b"\0"))
        if version > VERSION:
            raise ValueError(
                f"{path} has format {version}, which is newer than this release reads. Upgrade widemargin."
            )
        rest = memoryview(stream.read())
    digest = hashlib.sha256(prefix)
    digest.update(rest[:-_DIGEST])
    if digest.digest() != rest[-_DIGEST:]:
        raise ValueError(f"{path} is truncated or altered: its checksum does not match.")
    try:
        if length > _LONGEST_HEADER:
            raise ValueError(f"its header is longer than {_LONGEST_HEADER >> 20} MiB")
        model = Decoder(rest[length:-_DIGEST], version).decode(json.loads(bytes(rest[:length])))
        _require_fitted(model)
        if isinstance(model, DataModel):
            check_data_model(model)
        elif not isinstance(model, Estimator):
            raise ValueError(f"it holds a {type(model).__name__}")
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{path} does not hold a valid model: {error}") from error
    return model
