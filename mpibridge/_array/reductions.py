"""NumPy's reductions and scans, as methods over the whole array."""

from __future__ import annotations

from typing import Self

from .base import Base, Outcome
from .outputs import deliver
from .reducing import Axis, Dtype, Mask, Out, Reduction, Request


class Reductions(Base):
    """Collective methods. A result is a `DistArray` if a split axis is left, and else plain."""

    def sum(
        self,
        axis: Axis = None,
        dtype: Dtype = None,
        out: Out = None,
        keepdims: bool = False,
        initial: complex | None = None,
        where: Mask = True,
        *,
        exact: bool = False,
    ) -> Outcome:
        """As `numpy.sum`, over the whole array. Collective.

        With `exact`, nothing is rounded until the end, so every layout and rank count gives the
        same bits. That takes some twenty passes over the array.
        """
        exact = exact and self.dtype.kind in "fc"
        return self._reduce(Request("sum", axis, dtype, out, keepdims, initial, where, exact=exact))

    def prod(
        self,
        axis: Axis = None,
        dtype: Dtype = None,
        out: Out = None,
        keepdims: bool = False,
        initial: complex | None = None,
        where: Mask = True,
    ) -> Outcome:
        """As `numpy.prod`, over the whole array. Collective."""
        return self._reduce(Request("prod", axis, dtype, out, keepdims, initial, where))

    def min(
        self,
        axis: Axis = None,
        out: Out = None,
        keepdims: bool = False,
        initial: complex | None = None,
        where: Mask = True,
    ) -> Outcome:
        """As `numpy.min`, over the whole array. Collective."""
        return self._reduce(Request("min", axis, None, out, keepdims, initial, where))

    def max(
        self,
        axis: Axis = None,
        out: Out = None,
        keepdims: bool = False,
        initial: complex | None = None,
        where: Mask = True,
    ) -> Outcome:
        """As `numpy.max`, over the whole array. Collective."""
        return self._reduce(Request("max", axis, None, out, keepdims, initial, where))

    def any(
        self, axis: Axis = None, out: Out = None, keepdims: bool = False, *, where: Mask = True
    ) -> Outcome:
        """As `numpy.any`, over the whole array. Collective."""
        return self._reduce(Request("any", axis, None, out, keepdims, where=where))

    def all(
        self, axis: Axis = None, out: Out = None, keepdims: bool = False, *, where: Mask = True
    ) -> Outcome:
        """As `numpy.all`, over the whole array. Collective."""
        return self._reduce(Request("all", axis, None, out, keepdims, where=where))

    def mean(
        self,
        axis: Axis = None,
        dtype: Dtype = None,
        out: Out = None,
        keepdims: bool = False,
        *,
        where: Mask = True,
    ) -> Outcome:
        """As `numpy.mean`, over the whole array. Collective."""
        return self._reduce(Request("mean", axis, dtype, out, keepdims, where=where))

    def var(
        self,
        axis: Axis = None,
        dtype: Dtype = None,
        out: Out = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Mask = True,
    ) -> Outcome:
        """As `numpy.var`, over the whole array, and accurate under a large mean. Collective."""
        return self._reduce(Request("var", axis, dtype, out, keepdims, where=where, ddof=ddof))

    def std(
        self,
        axis: Axis = None,
        dtype: Dtype = None,
        out: Out = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Mask = True,
    ) -> Outcome:
        """As `numpy.std`, over the whole array, and accurate under a large mean. Collective."""
        return self._reduce(Request("std", axis, dtype, out, keepdims, where=where, ddof=ddof))

    def argmin(
        self, axis: int | None = None, out: Out = None, *, keepdims: bool = False
    ) -> Outcome:
        """As `numpy.argmin`: the global index of the first minimum. Collective."""
        return self._reduce(Request("argmin", axis, None, out, keepdims))

    def argmax(
        self, axis: int | None = None, out: Out = None, *, keepdims: bool = False
    ) -> Outcome:
        """As `numpy.argmax`: the global index of the first maximum. Collective."""
        return self._reduce(Request("argmax", axis, None, out, keepdims))

    def cumsum(self, axis: int | None = None, dtype: Dtype = None, out: Out = None) -> Self:
        """As `numpy.cumsum`; with no `axis`, the result is a 1-D `DistArray`. Collective."""
        return self._reduce(Request("cumsum", axis, dtype, out))

    def cumprod(self, axis: int | None = None, dtype: Dtype = None, out: Out = None) -> Self:
        """As `numpy.cumprod`; with no `axis`, the result is a 1-D `DistArray`. Collective."""
        return self._reduce(Request("cumprod", axis, dtype, out))

    def _reduce(self, request: Request) -> Outcome:
        with self._collective(request.name) as call:
            reduction = Reduction(self, request)
            if call.compares:
                call.agree(**reduction.notes())
            return deliver(reduction.result(), request.out, "unsafe")
