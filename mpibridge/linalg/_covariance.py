"""``np.cov``."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _device
from .._array import AnyArray, DistArray
from .._array.base import Outcome
from .._numpy.placing import (
    Operand,
    as_array,
    block_on,
    first_distributed,
    partition_of,
    read_boxes,
    slabs,
)
from .._numpy.topics import PRODUCTS
from ._contraction import is_summary
from ._dots import inner


@PRODUCTS.collective(np.cov)
def cov(
    m: Operand,
    y: Operand | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Operand | None = None,
    aweights: Operand | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Outcome:
    u = first_distributed(m, y, fweights, aweights)
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"ddof must be an integer, but is {ddof}.")
    tables = [_table("m", m, rowvar)] + ([] if y is None else [_table("y", y, rowvar)])
    if not len(tables[0]):
        return u.xp.empty((0, 0))
    if dtype is None:
        dtype = np.result_type(*(table.dtype for table in tables), float)
    np.cov(np.ones(2), dtype=dtype)  # NumPy's own error for a dtype that cannot hold a mean.
    tables = [_distributed(table, u).astype(dtype, copy=False) for table in tables]
    data: Outcome = tables[0] if y is None else np.concatenate(tables)

    lost = float(not bias if ddof is None else ddof)
    if fweights is None and aweights is None:
        total = data.shape[1]
        weighted = deviations = data - data.mean(axis=1, keepdims=True)
    else:
        importances = _weights("aweights", aweights, data)
        weights: Any = _weights("fweights", fweights, data) * importances
        if not (total := float(weights.sum())):
            raise ZeroDivisionError("the weights sum to zero, so they cannot be normalized.")
        lost *= float((weights * importances).sum()) / total
        mean = (data * weights).sum(axis=1, keepdims=True) / total
        deviations = (data - mean).astype(dtype, copy=False)
        weighted = deviations * weights

    if total <= lost:
        warnings.warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=5)
    result = inner(weighted, deviations.conj() if data.dtype.kind == "c" else deviations)
    result *= np.divide(1, max(total - lost, 0))
    if isinstance(result, DistArray) and is_summary(result.shape, data):
        result = read_boxes(result, partition_of(result).renumber(result.shape, {}).boxes)
    return result if len(result) > 1 else _device.put(result, "cpu").reshape(())


def _table(name: str, given: Operand, rowvar: bool) -> AnyArray:
    """An argument with a row for each variable and a column for each observation."""
    x = as_array(given)
    if x.ndim > 2:
        raise ValueError(f"{name} has more than 2 dimensions: its shape is {x.shape}.")
    if x.ndim < 2:
        return x[(None,) * (2 - x.ndim)]
    # NumPy takes a y of a single row for one variable, whatever rowvar says.
    return x if rowvar or (name == "y" and len(x) == 1) else x.T


def _distributed(table: AnyArray, like: DistArray) -> DistArray:
    """A plain table is shared out by observations."""
    if isinstance(table, DistArray):
        return table
    layout = like._layout._with(slabs(like, table.shape, axis=1))
    return DistArray._wrap(block_on(table, layout, like.device), layout)


def _weights(name: str, given: Operand | None, data: DistArray) -> AnyArray | float:
    """A weight for each observation, split as the observations of `data` are. Collective."""
    if given is None:
        return 1.0
    x, count = as_array(given), data.shape[1]
    if name == "fweights" and x.dtype.kind == "f" and (x != x.round()).any():
        raise TypeError("fweights must be whole numbers. Pass other weights as aweights.")
    if x.shape != (count,):
        kind = RuntimeError if x.ndim else IndexError
        raise kind(f"{name} has shape {x.shape}, but there are {count} observations.")
    if (x < 0).any():
        raise ValueError(f"{name} cannot be negative.")
    partition = partition_of(data).collapse([0], keepdims=False)
    block = block_on(x, data._layout._with(partition), data.device)
    return data._result(block.astype(float), partition)
