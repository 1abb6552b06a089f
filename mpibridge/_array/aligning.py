"""Bringing the operands of an elementwise operation to where its result lies.

Operands that lie alike cost no message. Operands that are cut elsewhere, such as shifted views,
cost messages between the ranks that hold them, and no reduction.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from .. import _device, _geometry, _transport
from .._base.choices import Device
from .._device import Array
from .._geometry import alignment
from .._geometry.alignment import Fetch, Index, Pieces
from .._geometry.boxes import Shape
from .._geometry.moves import Move
from .._runtime import Collective, fingerprint
from .._transport import Mover, Task
from .base import Base, check_together
from .layout import Layout, check_same_particles

SCALARS = (int, float, complex, np.generic, str, bytes, type(None))
KNOWN = (Base, *SCALARS)

_NAME = "an operation on shifted slices"


def common_layout(
    dist_arrays: Sequence[Base], plain: tuple[Shape, ...], target: Base | None = None
) -> Layout:
    """The layout of an elementwise result of distributed arrays, and plain ones of these shapes.

    It has the cuts of the `target` that it is to be written into, if there is one.
    """
    if target is not None:
        dist_arrays = [target, *dist_arrays]
    check_together(dist_arrays)
    return layout_of_result([x._layout for x in dist_arrays], plain, target is not None)


def layout_of_result(
    layouts: Sequence[Layout], plain: tuple[Shape, ...], has_target: bool
) -> Layout:
    """As `common_layout`, from the layouts alone. A target's comes first."""
    layout = layouts[0]
    if marked := [other for other in layouts if other._migration]:
        check_same_particles(layouts)
        layout = layout._after(marked[0]._migration)
    if plain or not all(other is layout for other in layouts):
        layout = layout._with(alignment.common(tuple(x._partition for x in layouts), plain))
    # Prefer a layout that came from Julia, since its plans take arrays only on that one.
    for other in layouts:
        if other._order and not layout._order and other._is_like(layout):
            layout = other
    if has_target:
        check_target(layouts[0], layout)
    return layout


def check_target(target: Layout, layout: Layout) -> None:
    """Make sure that a result on `layout` can be written into an array on `target`."""
    if target.shape != layout.shape:
        raise ValueError(
            f"a result of shape {layout.shape} does not fit into an array of shape {target.shape}."
        )
    if target is not layout and not target._is_like_but_for_cuts(layout):
        raise ValueError(
            f"a result on {layout!r} cannot be written into an array on {target!r}. "
            "Use .redistribute to bring them onto one layout."
        )


class Operands:
    """The scalars and arrays of one operation. Making it sends nothing."""

    def __init__(self, given: Sequence[Any], target: Base | None = None) -> None:
        self.values = [x if isinstance(x, KNOWN) else _plain(x) for x in given]
        dist_arrays = [x for x in self.values if isinstance(x, Base)]
        shapes = tuple(x.shape for x in self.values if not isinstance(x, KNOWN))
        self.layout = common_layout(dist_arrays, shapes, target)
        self.device = (dist_arrays[0] if target is None else target).device
        self.need_messages = any(is_shifted(x, self.layout) for x in dist_arrays)
        """The same on every rank."""

    def parts(self) -> list[Any]:
        """This rank's part of each operand, in one piece. Collective if they need messages."""
        return [part_on(x, self.layout, self.device) for x in self.values]

    def empties(self) -> list[Any]:
        """Stand-ins without elements, on which an operation gives its dtype and its errors."""
        xp = _device.namespace(self.device)
        return [x if isinstance(x, SCALARS) else xp.empty(0, x.dtype) for x in self.values]

    def in_cells(
        self, compute: Callable[[Index, list[Any]], object], written: Sequence[Array] = ()
    ) -> None:
        """Call `compute` with each cell of the result's block, and the operands' values there.

        It may write into that cell of the `written` blocks. Collective if messages are needed.
        """
        if not self.need_messages:
            compute((), self.parts())
            return
        tasks: list[Task] = []
        pieces, boxes = zip(*(self._pieces(x, written, tasks) for x in self.values), strict=True)
        cells = alignment.cells(self.layout.local_shape, boxes)

        def compute_cells(those_that_wait: bool) -> None:
            for box, reads, waits in cells:
                if waits == those_that_wait:
                    pairs = zip(pieces, reads, strict=True)
                    compute(box, [x[n][index] if index else x[n] for x, (n, index) in pairs])

        with _aligning(self.layout, self.values):
            mover = Mover(self.layout._group, tasks, snapshot=bool(written)).start()
            try:
                compute_cells(False)
            finally:
                mover.finish()
            compute_cells(True)

    def _pieces(
        self, operand: Any, written: Sequence[Array], tasks: list[Task]
    ) -> tuple[list[Array], Pieces]:
        """An operand's pieces with their boxes. The `tasks` get what fills and serves them."""
        if not is_shifted(operand, self.layout):
            part = part_on(operand, self.layout, self.device)
            if not _device.of(part):
                return [part], Pieces((), ((),), 1)
            if not any(_device.same_elements(part, block) for block in written):
                part = _apart_from(written, part)
            return [part], Pieces(part.shape, (_geometry.whole(part.shape),), 1)
        block, (shape, move) = operand._local, _fetch(operand, self.layout)
        arrays = [_apart_from(written, block[_geometry.slices(old)]) for old, _ in move.kept]
        tasks.append(Task(move._replace(receives=(), kept=()), block, block))
        for peer, box in move.receives:
            arrays.append(buffer := operand.xp.empty(_geometry.extent(box), block.dtype))
            tasks.append(Task(Move((), ((peer, _geometry.whole(buffer.shape)),)), buffer, buffer))
        return arrays, Pieces(
            shape, tuple(box for _, box in move.kept + move.receives), len(move.kept)
        )


def _apart_from(written: Sequence[Array], piece: Array) -> Array:
    """A copy of `piece` if one cell could overwrite what another has yet to read."""
    return _device.copy(piece) if any(_device.overlap(piece, x) for x in written) else piece


def _plain(operand: Any) -> Array:
    _device.refuse_mask(operand)
    return _device.admit(operand)


def _fetch(operand: Base, layout: Layout) -> Fetch:
    return alignment.fetch(operand._layout._partition, layout._partition, layout._group.rank)


def is_shifted(operand: object, layout: Layout) -> bool:
    """Whether some rank needs elements of `operand` from a peer, for a result on `layout`."""
    is_elsewhere = isinstance(operand, Base) and operand._layout is not layout
    return is_elsewhere and bool(_fetch(cast(Base, operand), layout).move.traffic)


def _aligning(layout: Layout, operands: Sequence[object]) -> Collective:
    """The context of a move that aligns operands, which it enters into the digest."""
    arrays = [x for x in operands if isinstance(x, Base)]
    cuts = [(x._layout, x._place and x._place.fingerprint, x.itemsize) for x in arrays]
    layout._group.digest.add(fingerprint(layout, cuts))
    return Collective(_NAME, layout._group, arrays[0]._local, hot=True)


def part_on(operand: Any, layout: Layout, device: Device) -> Any:
    """What this rank needs of an operand for a result on `layout`. Collective if it is shifted."""
    if isinstance(operand, SCALARS):
        return operand  # Unconverted, so that NumPy's rules for Python scalars apply.
    if not isinstance(operand, Base):
        box = alignment.needed(operand.shape, layout._box)
        return _device.put(operand[(*_geometry.slices(box), ...)], device)
    block = operand._local
    if operand._layout._is(layout):
        return block
    shape, move = _fetch(operand, layout)
    if move.kept and not move.traffic:
        return block[_geometry.slices(move.kept[0][0])]
    part = operand.xp.empty(shape, block.dtype)
    if move.traffic:
        with _aligning(layout, [operand]):
            _transport.run(layout._group, move, block, part)
    return part


def recut(u: Base, layout: Layout) -> Any:
    """`u` with the cuts of `layout`, to be read only. Collective if it has others."""
    if u._layout is layout or u._layout._is_like(layout):
        return u
    with _device.current(u._local):
        return u._wrap(
            part_on(u, layout, u.device), layout._in_c_order._after(u._layout._migration)
        )


def evenly(u: Base) -> Any:
    """As `recut`, to spread a lopsided view over all ranks."""
    return recut(u, u._layout._with(u._layout._balanced))
