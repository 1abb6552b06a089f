"""What each operation on symbols means: its result, its errors, and what it adds to the graph.

These functions run only when a trace leaves the path of all earlier ones. So they may depend on
shapes, dtypes and layouts, but on no array and on no number's value.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._array.aligning import layout_of_result
from .._array.layout import Layout, check_same_particles
from .._array.selection import Selection, place_of
from .._geometry import access, places
from .._geometry.access import Access
from .._geometry.boxes import Shape
from .._geometry.places import Place
from . import graph, promotion
from .formula import DType, Primitive
from .graph import Computed, Contents, Home, Mapped, Memory, Node, Patched, Scalar, Store
from .promotion import Number, Operand


class CannotCompile(Exception):
    """The operation has to run by itself, on real arrays."""


@dataclass(eq=False)
class Variable:
    """An array that owns its elements. Assignments give it other nodes than its `first`."""

    first: Node
    home: Home
    memory: Memory | None = None
    """Of an input. Other variables need none, unless planning finds that they do."""

    @functools.cached_property
    def whole(self) -> Value:
        return Value(self, self.first.shape, self.first.dtype, self.home)


class Mask(NamedTuple):
    """What has chosen some elements, as in ``u[mask]``. Masks of one `origin` are equal."""

    value: Value
    origin: tuple[Node, Access | None]


@dataclass(eq=False, frozen=True)
class Value:
    """What a symbol stands for: a variable, or a view of one."""

    variable: Variable
    shape: Shape
    dtype: DType
    home: Home
    place: Place | None = None
    part: Primitive | None = None
    """The real or the imaginary part."""
    mask: Mask | None = None
    """With a mask, it stands only for the chosen elements."""
    is_scalar: bool = False
    sample: complex | np.generic | None = None
    """Of a number that was given: one of those that take this path."""


class Draft:
    """The stores and the new nodes of one operation. They take effect if it does not raise."""

    def __init__(self, current: Mapping[Variable, Node]) -> None:
        self._current = current
        self.changes: dict[Variable, Node] = {}
        self.stores: list[Store] = []

    def node_of(self, variable: Variable) -> Node:
        return self.changes.get(variable) or self._current.get(variable, variable.first)

    def read(self, value: Value, may_be_masked: bool = False) -> Node:
        if value.mask and not may_be_masked:
            raise CannotCompile
        node = self.node_of(value.variable)
        if value.place is not None:
            node = Mapped(node, value.shape, access.of_place(value.place))
        return promotion.part(value.part, node) if value.part else node

    def operand(self, value: Value, may_be_masked: bool = False) -> Operand:
        """As `read`, but a Python number still has no dtype."""
        node = self.read(value, may_be_masked)
        if isinstance(node, Scalar) and type(value.sample) in (int, float, complex):
            return Number(node.slot, value.sample)  # type: ignore[arg-type]
        return node


def _new(node: Node, home: Home, mask: Mask | None = None, is_scalar: bool = False) -> Value:
    """A variable with the values of `node`."""
    if node.home is not None or isinstance(node, Contents | Scalar):
        node = Mapped(node, node.shape)
    node.home = home
    return Value(Variable(node, home), node.shape, node.dtype, home, mask=mask, is_scalar=is_scalar)


def _home_of(values: Sequence[Value], target: Value | None = None) -> Home:
    """That of an elementwise result, as the operators find it."""
    _mask_of(values)
    values = [*[target] * (target is not None), *values]  # type: ignore[list-item]
    groups = {value.home.group for value in values} - {None}
    layouts = [value.home.layout for value in values if value.home.layout]
    gpus = [value.home.gpu for value in values if value.home.layout]
    if len(groups) > 1:
        raise CannotCompile
    if len(set(gpus)) > 1:
        raise ValueError("the operands lie on different devices. Move one with .to.")
    gpus += [value.home.gpu for value in values if value.home.gpu is not None]
    plain = tuple(value.shape for value in values if not value.home.layout and value.shape)
    has_target = bool(target and target.home.layout)
    layout = layout_of_result(layouts, plain, has_target) if layouts else None
    return Home(layout, next(iter(gpus), None), next(iter(groups), None))


def _mask_of(values: Sequence[Value]) -> Mask | None:
    """Chosen elements go together only with numbers, and with those that the same mask chose."""
    mask = next((value.mask for value in values if value.mask), None)
    for value in values if mask else ():
        if value.shape and not (mask and value.mask and value.mask.origin == mask.origin):
            raise CannotCompile
    return mask


# Inputs


def array(draft: Draft, memory: Memory) -> Value:
    variable = Variable(Contents(memory), memory.home, memory)
    return Value(variable, memory.shape, memory.dtype, memory.home)


def number(draft: Draft, slot: int, sample: complex | np.generic) -> Value:
    dtype = np.asarray(sample).dtype
    node = Scalar(slot, np.dtype(float) if dtype.hasobject else dtype)
    return Value(Variable(node, Home()), (), node.dtype, Home(), is_scalar=True, sample=sample)


def view(draft: Draft, whole: Value, place: Place | None, layout: Layout) -> Value:
    """A view that was made outside of the function."""
    return replace(whole, shape=layout.shape, home=whole.home.on(layout), place=place)


def again(draft: Draft, whole: Value, earlier: Value) -> Value:
    """The view `earlier` of another tape, on the same array as it is on this one."""
    return replace(earlier, variable=whole.variable)


# Elementwise operations


def call(
    draft: Draft, ufunc: np.ufunc, dtype: DType | None, *operands: Value
) -> Value | tuple[Value, ...]:
    home, mask = _home_of(operands), _mask_of(operands)
    nodes = promotion.call(ufunc, [draft.operand(x, True) for x in operands], dtype)
    if ufunc is np.power and nodes[0].dtype.kind == "i" and isinstance(nodes[0], Computed):
        exponent = operands[1].sample
        if exponent is None or np.signbit(float(exponent.real)):
            if mask:
                raise CannotCompile
            nodes[0].operation = nodes[0].operation._replace(may_raise=True)
    results = tuple(_new(node, home, mask, not node.shape) for node in nodes)
    return results if ufunc.nout > 1 else results[0]


def where(draft: Draft, *operands: Value) -> Value:
    node = promotion.where(*(draft.operand(x, True) for x in operands))
    return _new(node, _home_of(operands), _mask_of(operands))


def from_parts(draft: Draft, real: Value, imag: Value) -> Value:
    return _new(promotion.from_parts(draft.read(real), draft.read(imag)), real.home)


def converted(draft: Draft, value: Value, dtype: DType) -> Value:
    """A copy in this dtype."""
    node = promotion.cast(draft.operand(value, True), dtype)
    return _new(node, value.home, value.mask, value.is_scalar)


def filled(draft: Draft, like: Value, filling: Value, dtype: DType) -> Value:
    if like.mask or filling.mask or filling.home.group:
        raise CannotCompile
    _check_fit(filling.shape, like.shape)
    return _new(Mapped(promotion.cast(draft.operand(filling), dtype), like.shape), like.home)


# Views and shifts


def part(draft: Draft, value: Value, which: Primitive) -> Value:
    if value.mask:
        raise CannotCompile
    return replace(value, dtype=np.dtype(value.dtype.char.lower()), part=which, sample=None)


def indexed(draft: Draft, value: Value, key: tuple[object, ...]) -> Value:
    """`key` has integers, None, the ellipsis, and each slice as a tuple."""
    if value.mask or value.is_scalar:
        raise CannotCompile
    index = tuple(slice(*entry) if isinstance(entry, tuple) else entry for entry in key)
    if layout := value.home.layout:
        selection = Selection(index, layout)
        place, home = selection.place, value.home.on(selection.layout)
    else:
        place, home = place_of(index, value.shape), value.home
    within = place if value.place is None else places.nested(value.place, place)
    return replace(value, shape=place.shape, home=home, place=within)


def element(draft: Draft, value: Value) -> Value:
    """What integers alone pick is a copy."""
    return _new(draft.read(value), value.home, is_scalar=True)


def masked(draft: Draft, value: Value, mask: Value) -> Value:
    """The elements that a mask of the last axes chooses."""
    if (
        mask.mask
        or mask.dtype != bool
        or not mask.shape
        or value.shape[-len(mask.shape) :] != mask.shape
    ):
        raise CannotCompile
    home = _home_of([value, mask])
    origin = draft.node_of(mask.variable), access.of_place(mask.place) if mask.place else None
    return _new(draft.read(value), home, Mask(_new(draft.read(mask), mask.home), origin))


def unmasked(draft: Draft, value: Value, others: Value) -> Value:
    """Chosen elements in their places, among the `others`."""
    assert value.mask is not None
    choices = draft.read(value, True), promotion.cast(draft.operand(others), value.dtype)
    return _new(promotion.where(draft.read(value.mask.value), *choices), value.home)


def rolled(draft: Draft, value: Value, shifts: Shape) -> Value:
    if 0 in value.shape:
        raise CannotCompile
    mapping = tuple(map(access.rolled, range(len(shifts)), value.shape, shifts))
    return _new(Mapped(draft.read(value), value.shape, mapping), value.home)


def padded(
    draft: Draft, value: Value, constant: Value, widths: tuple[tuple[int, int], ...], mode: str
) -> Value:
    if 0 in value.shape or not value.shape:
        raise CannotCompile
    margins = list(zip(value.shape, widths, strict=True))
    shape, home = tuple(n + sum(pair) for n, pair in margins), value.home
    if layout := home.layout:
        home = home.on(layout._with(layout._balanced.resplit(shape, layout._partition.axes)))
    repeating = "edge" if mode == "constant" else mode
    mapping = tuple(access.padded(a, n, *pair, repeating) for a, (n, pair) in enumerate(margins))
    node: Node = Mapped(draft.read(value), shape, mapping)
    if mode == "constant":
        box = _box([range(before, before + n) for n, (before, _) in margins], shape)
        node = Patched(box, node, draft.read(constant))
    return _new(node, home)


def stacked(draft: Draft, *parts: Value) -> Value:
    """An array with a first axis for the `parts`, which are still to be assigned to it."""
    home, dtype = _home_of(parts), np.result_type(*(x.dtype for x in parts))
    if len({x.shape for x in parts}) > 1 or len(parts) > graph.MOST_COMPONENTS:
        raise CannotCompile
    home = home.on(home.layout.stacked(len(parts))) if home.layout else home
    first = promotion.cast(draft.read(parts[0]), dtype)
    return _new(Mapped(first, (len(parts), *first.shape)), home)


def _box(ranges: Sequence[range], shape: Shape) -> Access:
    """For each axis, the track that is 1 within its range, and else 0."""
    return tuple(
        access.track(axis, [(inside.start, 0, 0), (len(inside), 1, 0), (n - inside[-1] - 1, 0, 0)])
        for axis, (inside, n) in enumerate(zip(ranges, shape, strict=True))
    )


# Reductions and assignments


def reduced(draft: Draft, value: Value, name: str, dtype: DType) -> Value:
    """The reduction of all elements. The ranks combine their results on the host."""
    if 0 in value.shape:
        raise CannotCompile
    node = Mapped(promotion.cast(draft.read(value), dtype), value.shape)
    node.home = layout, gpu, _ = value.home
    home = Home(gpu=None if layout and layout._group.size > 1 else gpu)
    store = Store(Memory((), dtype, home), places.whole(()), node, reduction=name)
    draft.stores.append(store)
    variable = Variable(Contents(store.memory, store.serial), home)
    return Value(variable, (), dtype, home, is_scalar=True)


def _check_fit(shape: Shape, target: Shape) -> None:
    fitted = (1,) * (len(shape) - len(target)) + target
    if any(n not in (1, wanted) for n, wanted in zip(shape[::-1], fitted[::-1], strict=False)):
        raise ValueError(f"a value of shape {shape} does not fit into the shape {target}.")


def assign(
    draft: Draft, target: Value, source: Value, is_out: bool, aliases: tuple[Variable, ...]
) -> None:
    """``target[...] = source``. If it `is_out`, the rules are those of a ufunc's ``out=``."""
    if target.mask or source.mask:
        raise CannotCompile
    _check_assignment(target, source, is_out)
    node = draft.operand(source)
    ours, theirs = (x.place or places.whole(x.shape) for x in (target, source))
    is_same = (target.variable, target.part) == (source.variable, source.part)
    if (is_same and ours.equals(theirs)) or 0 in target.shape:
        return
    node = promotion.cast(node, target.dtype)
    if target.part:
        whole = draft.read(replace(target, part=None))
        parts = {which: promotion.part(which, whole) for which in (Primitive.REAL, Primitive.IMAG)}
        node = promotion.from_parts(*(parts | {target.part: node}).values())
    node = Mapped(node, target.shape)
    node.home = target.home._replace(group=target.home.group or source.home.group)
    _write(draft, target.variable, ours, node, aliases)


def assign_chosen(
    draft: Draft, target: Value, source: Value, aliases: tuple[Variable, ...], chosen: Value
) -> None:
    """``target[mask] = source``, where `chosen` is ``target[mask]``."""
    mask = _mask_of([chosen, source])
    assert mask is not None
    _check_fit(source.shape, target.shape)
    new = promotion.cast(draft.operand(source, True), target.dtype)
    node = promotion.where(draft.read(mask.value), new, draft.read(target))
    assign(draft, target, _new(node, _home_of([chosen, source])), False, aliases)


def _check_assignment(target: Value, source: Value, is_out: bool) -> None:
    _check_fit(source.shape, target.shape)
    is_plain = target.variable.home.layout is None
    if is_plain and source.home.layout:
        raise TypeError(
            "a distributed result cannot be written into a plain array. "
            "Make the target a DistArray, or assign the result's .gather(root=None)."
        )
    if is_plain and target.home.gpu is None and source.home.gpu is not None and source.shape:
        raise ValueError("the operands lie on 'gpu', but the target lies on 'cpu'.")
    if source.home.group not in (None, target.home.group) and not is_plain:
        raise CannotCompile
    if source.home.layout and source.home.gpu != target.home.gpu:
        raise ValueError("the operands lie on different devices. Move one with .to.")
    check_same_particles([x.home.layout for x in (target, source) if x.home.layout])
    if is_out:
        given = (
            source.dtype if source.sample is None else np.result_type(source.sample, target.dtype)
        )
        if not np.can_cast(given, target.dtype, "same_kind"):
            raise TypeError(f"cannot cast a result of {given} to the {target.dtype} of out.")
        if len(source.shape) > len(target.shape):
            raise ValueError(f"a result of shape {source.shape} does not fit into {target.shape}.")
        _home_of([source], target)


def _write(
    draft: Draft, variable: Variable, place: Place, node: Node, aliases: tuple[Variable, ...]
) -> None:
    old, memory = draft.node_of(variable), variable.memory
    if memory is None and isinstance(old, Contents):
        memory = old.memory
    if memory is None and _can_patch(place, old.shape, variable.home, node):
        draft.changes[variable] = new = _patched(old, place, node)
        new.home = variable.home
        return
    if memory is None:
        memory = Memory(old.shape, old.dtype, variable.home, reason="a part of it is assigned to")
        draft.stores.append(Store(memory, places.whole(old.shape), old))
    changed = {other: other.memory for other in aliases if other.memory}
    draft.stores.append(store := Store(memory, place, node, tuple(changed.values())))
    for other, its in {variable: memory, **changed}.items():
        draft.changes[other] = Contents(its, store.serial)


def _can_patch(place: Place, shape: Shape, home: Home, node: Node) -> bool:
    """Whether a loop can choose between old and new values with little waste, and so store none."""
    first = graph.components(shape, home)
    return (node.home is None or node.home.group in (None, home.group)) and all(
        (indices.step == 1 or len(indices) == 1) and (axis < first or 2 * len(indices) >= n)
        for axis, (indices, n) in enumerate(zip(place.ranges, shape, strict=True))
    )


def _patched(old: Node, place: Place, new: Node) -> Node:
    def nearest(axis: int | None) -> access.Track:
        if axis is None:
            return access.fixed(0)
        inside, n = place.ranges[axis], old.shape[axis]
        runs = (inside.start, 0, 0), (len(inside), 0, 1), (n - inside[-1] - 1, len(inside) - 1, 0)
        return access.track(axis, runs)

    inside = Mapped(new, old.shape, tuple(map(nearest, place.axes)))
    is_whole = tuple(map(len, place.ranges)) == old.shape
    return inside if is_whole else Patched(_box(place.ranges, old.shape), inside, old)
