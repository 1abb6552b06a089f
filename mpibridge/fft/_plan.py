"""Plans: a transform that is set up once and run many times."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast, get_args

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike, NDArray

from .. import _device
from .._array import DistArray
from .._array.base import check_floating
from .._array.creation import along, check_holds_points, check_lengths
from .._array.layout import Layout, check_layout
from .._base import settings
from .._base.choices import Dealias, DeviceChoice, Effort, EngineName, KindName, Norm
from .._runtime import Collective
from . import _grid
from ._arguments import (
    check_axes,
    check_blocks,
    check_dealias,
    check_engine,
    check_kinds,
    check_norm,
    check_points,
    check_workers,
)
from ._kinds import Inexact, real_dtype, spectral_shape
from ._planner.route import rotated
from ._running import Runner
from ._transform import Transform, halved_axis

_EFFORTS = get_args(Effort)


class Plan:
    """A Fourier transform and its inverse, for one layout and dtype. Making one is collective.

    Parameters
    ----------
    layout : Layout
        Where the array to transform lies.
    dtype : {float32, float64, complex64, complex128}
        A real dtype gives `rfftn`, which halves the last Fourier axis; a complex one gives `fftn`.
    axes : sequence of int, optional
        The axes to transform; all by default.
    kinds : sequence of str, optional
        For each of `axes`: ``"fft"`` (the default), ``"dct1"`` to ``"dct4"``, or ``"dst1"`` to
        ``"dst4"``.
    lengths : float or sequence of float, optional
        The size of the box along each of `axes`, for `wavenumbers` and `coordinates`. 2π by
        default.
    norm : {"backward", "ortho", "forward"}, optional
        As in `scipy.fft`.
    dealias : {"2/3", "3/2"} or sequence of these and None, optional
        One rule for all of `axes`, or one for each, where None keeps all modes. ``"2/3"`` keeps the
        spectrum's length, but only its modes with ``|k| < n/3``; the others are zero after
        `forward`, and ignored by `inverse`. ``"3/2"`` takes `layout` as the fine grid, and gives a
        spectrum of ``2n // 3`` points, without a Nyquist mode.
        Either scales as the full transform does. A cosine or sine axis counts as half of a period.
    device : {"cpu", "gpu", "auto"}, optional
        By default ``MPIBRIDGE_DEVICE``, or else ``"cpu"``.
    engine : {"native", "julia"}, optional
        By default ``MPIBRIDGE_FFT_ENGINE``, or else ``"native"``.
    effort : {"estimate", "measure", "patient", "exhaustive"}
        With the first, the native engine compiles no kernels for an array of up to 2**15 points.
        It never searches, so each effort gives the same bits in every run. The Julia engine passes
        the effort on to FFTW.
    workers : int, optional
        The most threads that each rank uses on the CPU; 1 by default. -1 takes the rank's share of
        the node's cores.

    Raises
    ------
    ValueError
        If a rank's block of the array or of the spectrum would have more than 2**38 points.

    Examples
    --------
    >>> plan = mb.fft.Plan(mb.slab((4, 6, 10)))
    >>> uh = plan.forward(mb.ones(plan.layout))
    >>> uh.shape, complex(uh[0, 0, 0])
    ((4, 6, 6), (240+0j))
    """

    def __init__(
        self,
        layout: Layout,
        dtype: DTypeLike = float,
        *,
        axes: Sequence[int] | None = None,
        kinds: KindName | Sequence[KindName] | None = None,
        lengths: Sequence[float] | float | None = None,
        norm: Norm | None = None,
        dealias: Dealias | Sequence[Dealias | None] | None = None,
        device: DeviceChoice | None = None,
        engine: EngineName | None = None,
        effort: Effort = "measure",
        workers: int | None = None,
    ) -> None:
        with Collective("mpibridge.fft.Plan", check_layout(layout)._group) as call:
            dtype = cast(Inexact, np.dtype(dtype))
            check_floating(dtype)
            if effort not in _EFFORTS:
                raise ValueError(f"effort is {effort!r}. Use one of {_EFFORTS}.")
            self._axes = axes = check_axes(axes, len(layout.shape))
            names, rules = check_kinds(kinds, axes), check_dealias(dealias, axes)
            check_points(layout.shape, axes, names)
            self._lengths = check_lengths(2 * math.pi if lengths is None else lengths, len(axes))
            norm, device, engine = check_norm(norm), _device.resolve(device), check_engine(engine)
            call.notes.update(layout=layout, dtype=dtype, axes=axes, lengths=self._lengths)
            call.notes.update(kinds=names, norm=norm, dealias=rules, device=device, engine=engine)
            call.notes["compiling at any size"] = effort != "estimate"
            transport = settings.transport()
            workers = check_workers(workers, engine)
            halved = halved_axis(dtype, axes, names)
            self._coarse, self._bands = _grid.dealiasing(layout.shape, axes, names, rules, halved)
            shape = spectral_shape(self._coarse, halved)
            spectral = layout._with(rotated(layout._partition, shape, axes, 1))
            check_blocks(layout._partition, spectral._partition)
            self._transform = Transform(
                *(layout, spectral, dtype, axes, names, norm, norm == "ortho"),
                *(device, effort, workers, transport),
            )
            self._runner = Runner(engine, self._transform, self._bands, list(call.notes.items()))
            call.agree()
            self._choices = {"dealias": rules, "engine": engine}
            self._differentiated: dict[int, Plan] = {}
            self._wavenumbers: dict[Inexact, tuple[DistArray, ...]] = {}
            self._runner.engine.connect()

    @property
    def layout(self) -> Layout:
        """Where the array lies that `forward` takes and `inverse` gives."""
        return self._transform.physical

    @property
    def spectral_layout(self) -> Layout:
        """Where the spectrum lies: each transformed split is on the next transformed axis."""
        return self._transform.spectral

    @property
    def spectral_dtype(self) -> np.dtype[Any]:
        """The complex dtype of the plan's precision; with no Fourier axis, the plan's own."""
        return self._transform.spectral_dtype

    def forward(self, u: DistArray, out: DistArray | None = None) -> DistArray:
        """Transform `u`, which is left as it is. Collective.

        Parameters
        ----------
        u : DistArray
            On `layout`, with the plan's dtype and device. A vector or tensor field on
            ``layout.stacked(...)`` is taken whole, and its components share each message.
        out : DistArray, optional
            On `spectral_layout`, stacked as `u` is, with `spectral_dtype`.

        Returns
        -------
        DistArray
            `out`, or else a new array.
        """
        return self._runner.run(True, u, out)

    def inverse(self, uh: DistArray, out: DistArray | None = None) -> DistArray:
        """Transform the spectrum `uh` back, and leave it as it is. Collective.

        Parameters
        ----------
        uh : DistArray
            On `spectral_layout`, with `spectral_dtype` and the plan's device. It may be stacked.
        out : DistArray, optional
            On `layout`, stacked as `uh` is, with the plan's dtype.

        Returns
        -------
        DistArray
            `out`, or else a new array.
        """
        return self._runner.run(False, uh, out)

    def explain(self) -> str:
        """How the plan computes its transforms on this rank, and why. Not collective.

        Returns
        -------
        str
            The stages and their kernels, the transport, and the work space.

        Examples
        --------
        >>> plan = mb.fft.Plan(mb.slab((4, 6, 10)), engine="native")
        >>> "rfft of 10 points on axis 2" in plan.explain()
        True
        """
        return "\n".join([repr(self), *self._runner.explain()])

    def coordinates(self, dtype: DTypeLike | None = None) -> tuple[DistArray, ...]:
        """The grid's points, from 0 to `lengths`. Call it on every rank; it does not communicate.

        Parameters
        ----------
        dtype : data-type, optional
            By default the real dtype of the plan's precision.

        Returns
        -------
        tuple of DistArray
            One for each of the plan's `axes`, in their order, of length 1 along the other axes.
            Point ``j`` of ``n`` lies at ``L j / n`` for the kinds ``fft`` and ``dct3``, at
            ``L (j + 1) / n`` for ``dst3``, at ``L j / (n - 1)`` for ``dct1``, at
            ``L (j + 1) / (n + 1)`` for ``dst1``, and at ``L (j + 1/2) / n`` for the others.

        Examples
        --------
        >>> (x,) = mb.fft.Plan(mb.slab(4), kinds=["dct2"], lengths=1, engine="native").coordinates()
        >>> x.gather(root=None)
        array([0.125, 0.375, 0.625, 0.875])
        """
        transform, layout, arrays = self._transform, self.layout, []
        check_holds_points(
            dtype := np.dtype(real_dtype(transform.dtype) if dtype is None else dtype)
        )
        for axis, kind, length in zip(self._axes, transform.kinds, self._lengths, strict=True):
            points = _grid.points(kind, layout.shape[axis], length, *layout._box[axis])
            with self._runner.on_its_gpu():
                arrays.append(along(layout, axis, points.astype(dtype), transform.device))
        return tuple(arrays)

    def wavenumbers(self) -> tuple[DistArray, ...]:
        """The angular wavenumbers ``2π m / L``. Call it on every rank; it does not communicate.

        Returns
        -------
        tuple of DistArray
            One for each of the plan's `axes`, in their order and in the plan's precision. Each
            has length 1 along the other axes, and its modes in the order of `numpy.fft.fftfreq`,
            or of `rfftfreq` on the halved axis. On a cosine or sine axis they are those of its
            functions, which are whole or odd half multiples of ``π / L``.
        """
        return tuple(k.copy() for k in self._cached_wavenumbers(real_dtype(self._transform.dtype)))

    def _cached_wavenumbers(self, dtype: Inexact) -> tuple[DistArray, ...]:
        """The plan's own arrays, which callers must not change or hand to the user."""
        if dtype not in self._wavenumbers:
            layout, device = self.spectral_layout, self._transform.device
            with self._runner.on_its_gpu():
                self._wavenumbers[dtype] = tuple(
                    along(layout, axis, self._wavenumbers_along(axis).astype(dtype), device)
                    for axis in self._axes
                )
        return self._wavenumbers[dtype]

    def _wavenumbers_along(self, axis: int) -> NDArray[np.float64]:
        kind, length = self._transform.kind_of(axis), self._lengths[self._axes.index(axis)]
        return _grid.wavenumbers(kind, self._coarse[axis], length, *self.spectral_layout._box[axis])

    def differentiated(self, axis: int) -> Plan:
        """The plan that inverts an odd derivative along `axis`. Collective.

        Parameters
        ----------
        axis : int
            An axis of `layout` that the plan transforms.

        Returns
        -------
        Plan
            For a Fourier axis, this plan. Else one with sines for cosines, or cosines for sines,
            of the same type. Types 2 and 4 keep their points. A ``dst1`` lacks the two points that
            a ``dct1`` has on the walls, and a ``dst3`` has a point on the other wall than a
            ``dct3``. `coordinates` gives them.
        """
        axis = normalize_axis_index(axis, len(self._coarse))
        if axis not in self._axes:
            raise ValueError(f"the plan does not transform axis {axis}.")
        if (trig := self._transform.trigs(True).get(axis)) is None:
            return self
        if axis not in self._differentiated:
            layout, kinds = self.layout, list(self._transform.kinds)
            shape = list(layout.shape)
            shape[axis] += trig.extra - trig.differentiated.extra
            if shape[axis] < 1:
                raise ValueError(f"axis {axis} has no point between its walls for a derivative.")
            kinds[self._axes.index(axis)] = str(trig.differentiated)
            layout = layout._with(layout._partition.resplit(tuple(shape), layout._partition.axes))
            self._differentiated[axis] = self._replace(layout=layout, kinds=kinds)
            self._differentiated[axis]._differentiated[axis] = self
        return self._differentiated[axis]

    def _replace(self, **changes: Any) -> Plan:
        """A plan with the same arguments but for `changes`. Collective."""
        names = ("dtype", "axes", "kinds", "norm", "device", "effort", "workers")
        arguments = {name: getattr(self._transform, name) for name in names}
        arguments |= {"layout": self.layout, "lengths": self._lengths, **self._choices}
        with self._runner.on_its_gpu():
            return Plan(**arguments | changes)

    def __repr__(self) -> str:
        return f"Plan({self.layout!r}, dtype={self._transform.dtype}, axes={self._axes})"
