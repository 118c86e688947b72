"""Hashes arrays. Checkpoints store these hashes, so the encoding must not change."""

import hashlib
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray


def compute_fingerprint(arrays: Iterable[NDArray[Any]]) -> str:
    """Hash the types, shapes and contents of `arrays`."""
    digest = hashlib.sha256(b"1:(")
    for array in arrays:
        for token in (repr((array.dtype, array.shape)).encode(), array.tobytes()):
            digest.update(b"%d:%b" % (len(token), token))
    digest.update(b"1:)")
    return digest.hexdigest()[:16]
