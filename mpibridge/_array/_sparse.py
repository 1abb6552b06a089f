"""A matrix whose blocks are sparse. It takes part in products, and in nothing else."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from .. import _device
from .._device import Array
from .._layout import Layout
from ._core import DistArray
from ._dispatch import FUNCTIONS


class SparseMatrix(DistArray):
    """What `DistArray` and `from_local` give for a CSR block of SciPy's or CuPy's."""

    _block: Any = None

    @classmethod
    def _wrap(cls, block: Any, layout: Layout) -> SparseMatrix:
        matrix = object.__new__(cls)
        matrix._block, matrix._layout = block, layout
        return matrix

    @property
    def _local(self) -> NoReturn:  # type: ignore[override,unused-ignore]
        """All that needs a dense block asks for this."""
        raise TypeError(
            "a sparse DistArray supports only `@`, .T and .local. Use .local.toarray()."
        )

    @property  # type: ignore[misc,unused-ignore]
    def local(self) -> Array:
        """This rank's sparse block."""
        return self._block

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._block.dtype  # type: ignore[no-any-return]

    @property
    def device(self) -> str:
        """Where the block lies: ``"cpu"`` or ``"gpu"``."""
        return _device.of(self._block.data) or "cpu"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.matmul and method == "__call__":
            return FUNCTIONS[np.matmul].function(*inputs, **options)
        return self._local
