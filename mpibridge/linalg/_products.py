"""Matrix products and distances."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from .. import _device, _geometry, _runtime, _transport
from .._array import AnyArray, DistArray, check_array
from .._array.aligning import evenly
from .._array.combine import summing_dtype
from .._array.core import SparseMatrix
from .._array.dispatch import described, distributed, unsupported
from .._array.layout import check_same_particles
from .._array.outputs import check_out, deliver
from .._device import Array
from .._geometry.boxes import Partition, Shape, even_edges
from .._numpy import gufuncs
from .._numpy.placing import as_array, first_distributed, partition_of, slabs, wrapped
from .._numpy.topics import PRODUCTS
from .._runtime import Collective
from . import _ring
from ._ring import Matrix

_TILE = 2**16
"""`pairwise_distances` holds this many differences at a time on the CPU."""


def _on_one_device(operands: tuple[object, ...], first: DistArray) -> list[AnyArray]:
    """Put plain operands on the device, and refuse distributed ones that lie elsewhere."""
    for x in operands:
        if isinstance(x, DistArray) and x.layout._group is not first.layout._group:
            raise ValueError("the operands lie on different communicators.")
        if isinstance(x, DistArray) and x.device != first.device:
            raise ValueError(
                f"the operands lie on {first.device!r} and {x.device!r}. Move one with .to."
            )
    return [
        x if isinstance(x, DistArray) else _device.put(_device.admit(x), first.device)
        for x in operands
    ]


def _matrix(x: Any, vector_as_row: bool = False) -> Matrix:
    """An operand as a matrix that is split along one axis at most. Collective."""
    axis, edges, block = None, (), x
    if isinstance(x, DistArray):
        x = evenly(x)
        partition, group, block = partition_of(x), x.layout._group, x.local
        if partition.split and len(partition.grid) > 1:
            partition = slabs(x, x.shape, min(partition.split))
            block = _transport.moved(x._local, partition_of(x), partition, group)
        if partition.split:
            axis, edges = partition.axes[0], partition.edges[0]  # type: ignore[assignment]
    if x.ndim == 2:
        return Matrix(block, x.shape, axis, edges)
    column = Matrix(block[:, None], (*x.shape, 1), axis, edges)
    return column.T if vector_as_row else column


def _into_rows(a: Matrix, b: Matrix, edges: Shape, out: Array, group: _runtime.Group) -> None:
    """``a @ b`` into rows that end at `edges`, in the way that moves the fewest elements."""
    (m, k), n, ranks = a.shape, b.shape[1], group.size
    inner = a.edges if a.axis == 1 else b.edges if b.axis == 0 else even_edges(k, ranks)

    def cost_of_moving(x: Matrix, axis: int, cuts: Shape) -> float:
        if x.axis is None or (x.axis, x.edges) == (axis, cuts):
            return 0
        # A sparse block cannot be sent.
        return x.shape[0] * x.shape[1] / ranks if _device.of(x.block) else np.inf

    cost_of_passing_b = cost_of_moving(a, 0, edges) + (0 if b.axis is None else k * n)
    if cost_of_passing_b <= cost_of_moving(a, 1, inner) + cost_of_moving(b, 0, inner) + m * n:
        _ring.pass_operand(a.split(0, edges, group), b, out, group)
    else:
        _ring.pass_result(a.split(1, inner, group), b.split(0, inner, group), edges, out, group)


def _product(
    a: Matrix, b: Matrix, dtype: np.dtype[Any], xp: ModuleType, group: _runtime.Group
) -> Matrix:
    """``a @ b``, split as the rows of `a` are, or else as the columns of `b`, or else by rows."""
    shape = a.shape[0], b.shape[1]
    if a.axis is None and b.axis is None:
        return Matrix(a.block @ b.block, shape, None)
    axis = 1 if a.axis != 0 and b.axis == 1 else 0
    edges = a.edges if a.axis == 0 else b.edges if axis else even_edges(shape[0], group.size)
    # The work is done on the transposes if that keeps a sparse block, or the larger one, in place.
    transposed = not _device.of(b.block) or (
        bool(_device.of(a.block)) and (axis == 1 or (b.axis == 1 and shape[0] < shape[1]))
    )
    own = edges if transposed == bool(axis) else even_edges(shape[transposed], group.size)
    if transposed and b.axis == 1:
        own = b.edges
    elif not transposed and a.axis == 0:
        own = a.edges
    result = Matrix(None, shape, int(transposed), own)
    result = result._replace(
        block=xp.empty(_geometry.extent(result.partition(group.size).box(group.rank)), dtype)
    )
    if transposed:
        _into_rows(b.T, a.T, own, result.block.T, group)
    else:
        _into_rows(a, b, own, result.block, group)
    return result.split(axis, edges, group)


@PRODUCTS.collective(np.matmul)
def matmul(a: Any, b: Any, out: Any = None, **options: Any) -> Any:
    (out,) = out if isinstance(out, tuple) else (out,)
    if max(as_array(a).ndim, as_array(b).ndim) > 2:
        return gufuncs.call(np.matmul, a, b, out=out, **options)
    first = first_distributed(a, b, out)
    group, xp = first.layout._group, first.xp
    block: Any = first._block
    with Collective(
        "matmul", group, block.data if isinstance(first, SparseMatrix) else block
    ) as call:
        a, b = _on_one_device((a, b), first)
        if 0 in (a.ndim, b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
            raise ValueError(f"matmul: shapes {a.shape} and {b.shape} do not fit together.")
        if options:
            raise unsupported("matmul of two matrices or vectors with other options than out")
        if isinstance(a, SparseMatrix) and isinstance(b, SparseMatrix):
            raise unsupported("the product of two sparse matrices")
        check_same_particles(x._layout for x in distributed([a, b]))
        shape, dtype = a.shape[:-1] + b.shape[1:], np.result_type(a.dtype, b.dtype)
        if call.compares:
            call.notes.update({"the operands": described([a, b]), "out": described(out)})
        if out is not None:
            check_out(out, shape, dtype, first.device, "same_kind")
            _on_one_device((out,), first)
        call.agree()
        left, right = _matrix(a, vector_as_row=True), _matrix(b)
        if dtype.char == "e":  # The ranks' partial sums could overflow where the whole does not.
            left, right = (x._replace(block=x.block.astype(np.float32)) for x in (left, right))
        result = _product(left, right, summing_dtype(dtype), xp, group)
        result = result._replace(block=result.block.astype(dtype, copy=False))
        partition = result.partition(group.size)
        # As with a reduction, a vector or a number that keeps no split axis goes to every rank.
        if len(shape) < 2 and left.axis != 0 and right.axis != 1:
            whole = partition.renumber(partition.shape, {})
            result, partition = (
                Matrix(_transport.moved(result.block, partition, whole, group), (), None),
                whole,
            )
        partition = partition.collapse([0] * (a.ndim == 1) + [1] * (b.ndim == 1), keepdims=False)
        block = result.block.reshape(_geometry.extent(partition.box(group.rank)))
        value = DistArray._wrap(block, first.layout)._result(block, partition)
        return deliver(value, out)


def pairwise_distances(x: DistArray, y: DistArray | Any = None) -> DistArray:
    """The Euclidean distance from every row of `x` to every row of `y`. Collective.

    It is summed from the differences, so points that are close together keep their accuracy.

    Parameters
    ----------
    x : DistArray
        Of shape ``(m, d)``.
    y : DistArray or array_like, optional
        Of shape ``(n, d)``; `x` by default.

    Returns
    -------
    DistArray
        Of shape ``(m, n)``, split by rows.

    Examples
    --------
    >>> points = mb.scatter([[0, 0], [3, 4]], mb.slab((2, 2)))
    >>> float(mb.linalg.pairwise_distances(points)[0, 1])
    5.0
    """
    group, xp = check_array(x, "x").layout._group, x.xp
    with x._collective("mpibridge.linalg.pairwise_distances") as call:
        (y,) = _on_one_device((x if y is None else y,), x)
        if (x.ndim, y.ndim) != (2, 2) or x.shape[1] != y.shape[1]:
            raise ValueError(
                f"x and y must have shapes (m, d) and (n, d), not {x.shape} and {y.shape}."
            )
        call.agree(y=described(check_array(y, "y") if isinstance(y, DistArray) else y))
        dtype = np.result_type(x.dtype, y.dtype, 1.0)

        def by_rows(z: Any) -> Matrix:
            matrix = _matrix(z)
            return matrix.split(
                0, matrix.edges if matrix.axis == 0 else even_edges(z.shape[0], group.size), group
            )

        ours = by_rows(x)
        theirs = by_rows(y) if isinstance(y, DistArray) else _matrix(y)
        points = ours.block.astype(dtype, copy=False)
        out = xp.empty((len(points), y.shape[0]), np.finfo(dtype).dtype)
        for _, columns, others in _ring.circulate(theirs.T, group):
            part = out[:, columns]
            budget = max(1, _TILE * (64 if x.device == "gpu" else 1) // max(1, x.shape[1]))
            for box in (
                _geometry.tiles(part.shape, _geometry.tile_shape(part.shape, budget))
                if part.size
                else ()
            ):
                i, j = _geometry.slices(box)
                differences = abs(points[i, :, None] - others[:, j])
                part[i, j] = xp.sqrt((differences * differences).sum(axis=1))
    shape = (x.shape[0], y.shape[0])
    return wrapped(x, out, Partition(shape, (group.size,), (0,), (ours.edges,)))
