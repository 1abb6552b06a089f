"""The functions, other than ufuncs, that each rank applies to its own block."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from .. import _device
from .._array import AnyArray, DistArray
from .._array.aligning import Operands
from .._array.base import Outcome
from .._array.dispatch import dispatch, unsupported
from .._array.elementwise import apply, compare_operands
from .._array.links import after_write, before_write
from .._array.outputs import deliver
from .._base.choices import Casting
from .._device import Array
from .axes import broadcast_to, moveaxis
from .placing import (
    Operand,
    as_array,
    block_on,
    first_distributed,
    keeping_whole,
    partition_of,
    placed,
    slabs,
)
from .topics import BLOCKWISE


def _on_blocks(original: Callable[..., Any], *args: Any, position: int = 0) -> DistArray:
    """Call `original` on each block of the argument at `position`. No other is distributed."""
    others = [*args[:position], *args[position + 1 :]]
    on_host = [_device.put(x, "cpu") if _device.of(x) else x for x in others]
    on_block = functools.partial(_device.call_on_block, original, on_host, position)
    return apply(on_block, args[position])


def _with_tables(original: Callable[..., Any], *args: Any, position: int = 0) -> DistArray:
    """`_on_blocks`, for a function whose other arrays are tables that every rank needs whole."""
    others = [*args[:position], *args[position + 1 :]]
    if any(isinstance(x, DistArray) for x in others):
        raise unsupported(
            f"numpy.{original.__name__} with a distributed table",
            "Make the table plain with .gather(root=None).",
        )
    _device.bare(list(map(_device.fetched, others)))
    if original is not np.isin and any(np.ndim(x) > 1 for x in others):
        raise ValueError(f"the tables of numpy.{original.__name__} must have one axis.")
    return _on_blocks(original, *args, position=position)


@BLOCKWISE.local(np.sinc)
def sinc(x: DistArray) -> Outcome:
    result = _on_blocks(np.sinc, x)
    if x.device == "gpu":  # CuPy's gives 1 for a NaN.
        return np.where(np.isnan(x), np.nan, result)
    return result


@BLOCKWISE.local(np.interp)
def interp(
    x: DistArray,
    xp: ArrayLike,
    fp: ArrayLike,
    left: complex | None = None,
    right: complex | None = None,
    period: float | None = None,
) -> DistArray:
    return _with_tables(np.interp, x, xp, fp, left, right, period)


@BLOCKWISE.local(np.digitize)
def digitize(x: DistArray, bins: ArrayLike, right: bool = False) -> DistArray:
    return _with_tables(np.digitize, x, bins, right)


@BLOCKWISE.local(np.searchsorted)
def searchsorted(
    a: ArrayLike,
    v: DistArray,
    side: Literal["left", "right"] = "left",
    sorter: ArrayLike | None = None,
) -> DistArray:
    return _with_tables(np.searchsorted, a, v, side, sorter, position=1)


@BLOCKWISE.local(np.isin)
def isin(
    element: DistArray,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> DistArray:
    return _with_tables(np.isin, element, np.atleast_1d(test_elements), False, invert)


@BLOCKWISE.local(np.polyval)
def polyval(p: ArrayLike, x: DistArray) -> DistArray:
    return _with_tables(np.polyval, p, x, position=1)


@BLOCKWISE.local(np.nan_to_num)
def nan_to_num(
    x: DistArray,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> DistArray:
    if any(isinstance(value, DistArray) or np.iterable(value) for value in (nan, posinf, neginf)):
        raise unsupported("numpy.nan_to_num with an array to fill in", "Use numpy.where.")
    result = _on_blocks(np.nan_to_num, x, True, nan, posinf, neginf)
    return deliver(result, None if copy else x)


@BLOCKWISE.local(np.where)
def where(condition: Operand, *choices: Operand) -> DistArray | tuple[DistArray, ...]:
    if not choices:
        return dispatch("numpy.where", np.nonzero, [condition], {})
    if len(choices) == 1:
        raise ValueError("either both or neither of x and y should be given")
    return apply(_device.where, condition, *choices)


@BLOCKWISE.local(np.select)
def select(
    condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0
) -> DistArray:
    def tiny(x: Operand) -> Any:
        return x if np.isscalar(x) else np.zeros(1, as_array(x).dtype)

    dtype = np.select([*map(tiny, condlist)], [*map(tiny, choicelist)], tiny(default)).dtype

    def on_blocks(result: Array, *parts: Array) -> Array:
        result = xp.asarray(result, dtype)
        conditions, choices = parts[: len(condlist)], parts[len(condlist) :]
        for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
            result = xp.where(xp.asarray(condition), xp.asarray(choice, dtype), result)
        return result

    operands = default, *condlist, *choicelist
    xp = first_distributed(*operands).xp
    return apply(on_blocks, *operands)


@BLOCKWISE.local(np.angle)
def angle(z: DistArray, deg: bool = False) -> DistArray:
    return apply(lambda block: _device.angle(block, deg), z)


def _into(result: DistArray, out: DistArray | None) -> DistArray:
    """As `deliver`, but as with a ufunc `out` must be split along the same axes."""
    if isinstance(out, DistArray):
        Operands([result], out)
    return deliver(result, out)


@BLOCKWISE.local(np.round, np.around)
def round_(a: DistArray, decimals: int = 0, out: DistArray | None = None) -> DistArray:
    rounded = apply(lambda block: a.xp.round(block, decimals), a)
    return _into(rounded.copy() if rounded._local is a._local else rounded, out)


@BLOCKWISE.local(np.clip)
def clip(
    a: Operand,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    out: DistArray | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
) -> DistArray:
    bounds = (min if a_min is None else a_min, max if a_max is None else a_max)
    return _into(apply(_device.clip, a, *bounds), out)


@BLOCKWISE.local(np.isclose)
def isclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> DistArray:
    xp = first_distributed(a, b, rtol, atol).xp
    return apply(lambda *parts: xp.isclose(*parts, equal_nan), a, b, rtol, atol)


@BLOCKWISE.local(np.copyto)
def copyto(
    dst: DistArray, src: Operand, casting: Casting = "same_kind", where: Operand = True
) -> None:
    if not isinstance(dst, DistArray):
        raise unsupported("numpy.copyto into a plain array")
    value: Any = src if np.isscalar(src) else as_array(src)
    mask = as_array(where)
    while np.ndim(value) > dst.ndim and len(value) == 1:
        value = np.squeeze(value, 0)
    tiny_value = value if np.isscalar(value) else np.zeros(1, value.dtype)
    converted = np.zeros(1, dst.dtype)
    np.copyto(converted, tiny_value, casting, np.ones(1, mask.dtype if np.ndim(where) else bool))
    if dst._layout._group.checks:
        compare_operands(dst, "numpy.copyto", [dst, value, mask])
    operands = Operands([converted[0] if np.isscalar(value) else value, mask], dst)
    before_write(dst)
    block = dst._local

    def assign(cell: tuple[slice, ...], parts: list[Array]) -> None:
        part, chosen = parts
        _device.assign(
            block[cell], part, None if where is True else chosen.astype(bool, copy=False)
        )

    operands.in_cells(assign, [block])
    after_write(dst)


@BLOCKWISE.local(np.putmask)
def putmask(a: DistArray, mask: Operand, values: Operand) -> None:
    if not isinstance(a, DistArray):
        raise unsupported("numpy.putmask into a plain array")
    chosen = as_array(mask)
    source: AnyArray = values if isinstance(values, DistArray) else _device.admit(values, a.dtype)
    np.putmask(np.zeros(1, a.dtype), [True], np.zeros(1, source.dtype))
    if chosen.size != a.size:
        raise ValueError(f"the mask has {chosen.size} elements, but the array has {a.size}.")
    if any(isinstance(x, DistArray) and x.shape != a.shape for x in (chosen, source)):
        raise unsupported(
            "numpy.putmask with distributed arrays of different shapes", "Reshape them."
        )
    if not source.size:
        return
    if not isinstance(source, DistArray):
        source = _repeated_over(source.ravel(), a)
    chosen = chosen if isinstance(chosen, DistArray) else chosen.reshape(a.shape)
    copyto(a, source, "unsafe", chosen != 0)


def _repeated_over(values: Array, u: DistArray) -> AnyArray:
    """A line of values, laid over `u` in C order as often as it takes."""
    if len(values) == 1:
        return values
    places = np.ravel_multi_index(np.ix_(*(np.arange(*ends) for ends in u._layout._box)), u.shape)
    return DistArray._wrap(_device.put(values[places % len(values)], u.device), u.layout)


def _triangle(is_upper: bool, m: DistArray, k: int = 0) -> DistArray:
    matrix = m if m.ndim > 1 else broadcast_to(m, m.shape * 2)
    rows, columns = (m.xp.arange(*ends) for ends in matrix._layout._box[-2:])
    diagonals = columns - rows[:, None]
    is_kept = diagonals >= k if is_upper else diagonals <= k
    return apply(lambda block: m.xp.where(is_kept, block, m.xp.zeros(1, m.dtype)), matrix)


BLOCKWISE.local(np.triu)(functools.partial(_triangle, True))
BLOCKWISE.local(np.tril)(functools.partial(_triangle, False))


@BLOCKWISE.like_indexing(np.cross)
def cross(
    a: Operand,
    b: Operand,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Outcome:
    if axis is not None:
        axisa = axisb = axisc = axis
    fields = [np.moveaxis(as_array(x), along, -1) for x, along in ((a, axisa), (b, axisb))]  # type: ignore[type-var]
    if (lengths := {field.shape[-1] for field in fields}) != {3}:
        if lengths <= {2, 3}:
            raise unsupported("numpy.cross of vectors with 2 components", "Add a third of zeros.")
        raise ValueError(f"a cross product needs 3 components, but the lengths are {lengths}.")
    np.cross(np.zeros(3, fields[0].dtype), np.zeros(3, fields[1].dtype))
    has_moved = any(
        isinstance(x, DistArray) and x.ndim - 1 in partition_of(x).split for x in fields
    )
    if has_moved:
        fields = _with_whole_vectors(fields)
    operands = Operands(fields)
    layout, parts = operands.layout, operands.parts()
    xp, axisc = first_distributed(*fields).xp, normalize_axis_index(axisc, len(layout.shape))
    p, q = (xp.moveaxis(part, -1, 0) for part in parts)
    components = [p[i - 2] * q[i - 1] - p[i - 1] * q[i - 2] for i in range(3)]
    block = xp.moveaxis(xp.stack(components, axisc), axisc, -1)
    result = moveaxis(DistArray._wrap(block, layout), -1, axisc)
    if has_moved and (first := first_distributed(a, b)).shape == result.shape:
        result = placed(result, partition_of(first))
    return result._result(result._local, partition_of(result))


def _with_whole_vectors(fields: list[AnyArray]) -> list[AnyArray]:
    """Both fields on one layout that does not split the last axis. Collective."""
    first = first_distributed(*fields)
    with first._collective("numpy.cross along a split axis") as call:
        call.notes["the operands"] = [getattr(x, "layout", x.shape) for x in fields]
        shape = np.broadcast_shapes(*(x.shape for x in fields))
        call.agree()
        even = slabs(first, shape, len(shape) - 1)
        partition = keeping_whole(even, [len(shape) - 1]) or even.renumber(shape, {})
        layout = first._layout._with(partition)
        return [DistArray._wrap(block_on(x, layout, first.device), layout) for x in fields]
