"""Bringing Julia's writes to views, and to the copies that stand in for views.

PencilArrays cuts every array evenly. So for an array with other cuts Julia gets an even copy, on a
lease that ends with the call.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping

from .. import _device, _runtime
from .._array import DistArray
from .._array.links import after_write, before_write, root_of, within
from .._array.planes import Plane
from .._device import Array
from ._bridge import Value
from ._exports import differ
from ._pencils import follows_split_rule
from ._session import bridge


class Views:
    """The distributed arrays and the planes of one call, by their places.

    Making it only allocates. `fill` and `write_back` are collective.
    """

    def __init__(self, arguments: Mapping[str, DistArray | Plane]) -> None:
        self._arguments = arguments
        arrays = {place: u for place, u in arguments.items() if isinstance(u, DistArray)}
        uneven = [u for u in arrays.values() if not follows_split_rule(u.layout._partition)]
        self._clashes = {
            place: other
            for place, u in arrays.items()
            for other, v in arrays.items()
            if any(x is u or x is v for x in uneven) and u is not v and _overlap(u, v)
        }
        """For an argument that overlaps another in Python, and not in Julia, the other's place."""
        copied = [*uneven, *(arrays[place] for place in self._clashes)]
        self.copies = {id(u): _even_like(u) for u in copied}
        self._before: dict[str, Array] = {}

    @functools.cached_property
    def lease(self) -> Value:
        return bridge().new_lease()

    def _block(self, argument: DistArray | Plane) -> Array:
        """What Julia works on."""
        if isinstance(argument, Plane):
            return argument._mpibridge_plain()
        return self.copies.get(id(argument), argument)._local

    def fill(self) -> None:
        """Fill the copies, and note the values of all arguments whose writes have to go further."""
        for place, u in self._arguments.items():
            if isinstance(u, DistArray) and id(u) in self.copies:
                self.copies[id(u)][...] = u
            if id(u) in self.copies or _is_linked(u):
                self._before[place] = _device.copy(self._block(u))

    def original_of(self, result: DistArray) -> DistArray:
        """The argument whose copy Julia has returned, or else the result itself."""
        for u in self._arguments.values():
            copy = self.copies.get(id(u))
            if copy is not None and copy.layout is result.layout and isinstance(u, DistArray):
                is_it = _device.same_elements(copy._local, result._local)
                if all(copy.layout._group.allgather(is_it)):
                    return u
        return result

    def write_back(self, group: _runtime.Group | None) -> None:
        """End the lease, and pass on the writes to the arguments that changed on any rank."""
        if self.copies:
            bridge().end_lease(self.lease)
        changed = {
            place
            for place, before in self._before.items()
            if differ(before, self._block(self._arguments[place]))
        }
        if group is not None and group.size > 1 and self._arguments:
            changed = changed.union(*group.allgather(changed))
        written = {place: u for place, u in self._arguments.items() if place in changed}
        for place, u in written.items():
            if place in self._clashes:
                raise ValueError(
                    f"Julia has written into {place}, which overlaps {self._clashes[place]}. Julia "
                    "needed an evenly cut copy of each, so both stay as they were. Pass a .copy() "
                    "of one, or the memory only once."
                )
            if isinstance(u, DistArray) and id(u) in self.copies:
                before_write(u)
        for u in {id(u): u for u in written.values()}.values():
            if isinstance(u, Plane):
                u._written()
            elif id(u) in self.copies:
                u[...] = self.copies[id(u)]
            else:
                after_write(u)


def _overlap(u: DistArray, v: DistArray) -> bool:
    return root_of(u) is root_of(v) and within(u).meets(within(v))


def _even_like(u: DistArray) -> DistArray:
    layout = u.layout._with(u.layout._partition.evened)._in_c_order
    with _device.current(u._local):
        return DistArray._wrap(u.xp.empty(layout.local_shape, u.dtype), layout)


def _is_linked(u: DistArray | Plane) -> bool:
    """Whether it stands in for a view, or has elements that such a copy stands in for."""
    return bool(u._link if isinstance(u, Plane) else root_of(u)._link or root_of(u)._links)
