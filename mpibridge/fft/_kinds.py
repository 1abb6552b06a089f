"""The kinds of transform along one axis. Each states its inverse, its output and its scale."""

from __future__ import annotations

import enum
import math
from types import ModuleType
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from .._base.choices import KindName
from .._device import Array
from .._geometry.boxes import Shape

Inexact = np.dtype[np.inexact]


def real_dtype(dtype: Inexact) -> Inexact:
    return np.dtype(dtype.char.lower())


class Fourier(enum.Enum):
    """A Fourier transform, unscaled. The real ones keep half of the spectrum."""

    FORWARD = "fft"
    INVERSE = "ifft"
    REAL_TO_COMPLEX = "rfft"
    COMPLEX_TO_REAL = "irfft"

    @property
    def inverse(self) -> Fourier:
        return Fourier(self.value[1:] if self.sign > 0 else "i" + self.value)

    @property
    def sign(self) -> int:
        """The sign of the exponent."""
        return -1 if self in (Fourier.FORWARD, Fourier.REAL_TO_COMPLEX) else 1

    @property
    def is_real(self) -> bool:
        return self in (Fourier.REAL_TO_COMPLEX, Fourier.COMPLEX_TO_REAL)

    def __str__(self) -> str:
        return self.value


class Recipe(NamedTuple):
    """A cosine or sine transform as one complex FFT.

    It is ``y[puts] = real(after * fft(before * x[takes]))``. Where `puts` is past the end of `y`,
    the value is not needed.
    """

    takes: NDArray[np.int64]
    before: NDArray[np.clongdouble]
    puts: NDArray[np.int64]
    after: NDArray[np.clongdouble]


class Trig(NamedTuple):
    """``y[k] = 2 sum(x[j] f(pi (j + a) (k + b) / (n + extra)))``, with `f` the cosine or the sine.

    The ends of the input that lie on an axis of symmetry count half.
    """

    sine: bool
    type: int
    a: float
    b: float
    extra: int
    halved_in: tuple[int, ...]
    orthogonal: bool = False
    """Whether the ends are weighed so that the matrix is orthogonal, as SciPy can do."""

    @property
    def inverse(self) -> Trig:
        """Up to a factor of `period`."""
        name = str(self._replace(type={2: 3, 3: 2}.get(self.type, self.type)))
        return TRIG[name]._replace(orthogonal=self.orthogonal)

    @property
    def differentiated(self) -> Trig:
        """The kind of an odd derivative, which has the other condition at both walls."""
        return TRIG[str(self._replace(sine=not self.sine))]

    def __str__(self) -> str:
        return f"{'dst' if self.sine else 'dct'}{self.type}"

    def period(self, n: int) -> int:
        return 2 * (n + self.extra)

    def twiddles(self, j: Array, k: Array, n: int, xp: ModuleType) -> tuple[Array, Array]:
        """Factors for the input and the output that make this the real part of a padded FFT."""
        step = -2j * math.pi / self.period(n)
        before = 2 * xp.exp(step * self.b * j)
        for end in self.halved_in:
            before = xp.where(j == end % n, before / 2, before)
        return before, xp.exp(step * self.a * (k + self.b)) * (1j if self.sine else 1)

    def weigh_ends(self, block: Array, axis: int, n: int, output: bool, start: int = 0) -> None:
        """Apply `orthogonal` to the input or the output, of which `block` begins at `start`."""
        if not self.orthogonal:
            return
        for end in (self.inverse if output else self).halved_in:
            if 0 <= (index := end % n - start) < block.shape[axis]:
                plane = (slice(None),) * axis + (slice(index, index + 1),)
                block[plane] *= 2 ** (-0.5 if output else 0.5)

    def recipe(self, n: int) -> Recipe:
        """The FFT has `n` points, by Makhoul's reordering; for type 1 it has `period` points."""
        slots = np.arange(self.period(n) if self.type == 1 else n)
        ins = outs = slots, slots + np.longdouble(0), np.ones(len(slots))
        # The points at half steps are taken in pairs: the even ones, and then the odd ones
        # backwards, which by symmetry lie where the even ones would go on.
        doubled = np.where(2 * slots < n, 2 * slots, 2 * (n - slots) - 1)
        if self.type != 1:
            other = self.b if self.a == 0.5 else self.a
            mirror = (-1 if other == 0.5 else 1) * (-1 if self.sine else 1)
            paired = doubled, 2 * slots + np.longdouble(0), np.where(2 * slots < n, 1, mirror)
            ins, outs = (paired, outs) if self.a == 0.5 else (ins, paired)
        (takes, j, before), (puts, k, after) = ins, outs
        step = -4j * np.arcsin(np.longdouble(1)) / self.period(n)
        weights = np.full(n, 2, np.longdouble), np.ones(n, np.longdouble)
        weights[0][list(self.halved_in)] = 1
        for output, values in enumerate(weights):
            self.weigh_ends(values, 0, n, bool(output))
        takes, needed = np.minimum(takes, n - 1), np.minimum(puts, n - 1)
        before = before * np.exp(step * self.b * j) * weights[0][takes] * (slots < n)
        after = after * np.exp(step * self.a * (k + self.b)) * weights[1][needed]
        return Recipe(takes, before, np.minimum(puts, n), after * (1j if self.sine else 1))


TRIG = {
    str(trig): trig
    for trig in (
        Trig(False, 1, 0, 0, -1, (0, -1)),
        Trig(False, 2, 0.5, 0, 0, ()),
        Trig(False, 3, 0, 0.5, 0, (0,)),
        Trig(False, 4, 0.5, 0.5, 0, ()),
        Trig(True, 1, 1, 1, 1, ()),
        Trig(True, 2, 0.5, 1, 0, ()),
        Trig(True, 3, 1, 0.5, 0, (-1,)),
        Trig(True, 4, 0.5, 0.5, 0, ()),
    )
}
KINDS = get_args(KindName)


class AxisTransform(NamedTuple):
    """The transform of every line along one axis, which has `points` in physical space."""

    axis: int
    points: int
    kind: Fourier | Trig

    @property
    def inverse(self) -> AxisTransform:
        return self._replace(kind=self.kind.inverse)

    @property
    def is_real(self) -> bool:
        """Whether the transform goes between real values and half of their spectrum."""
        return isinstance(self.kind, Fourier) and self.kind.is_real

    @property
    def period(self) -> int:
        """The factor by which this and its inverse together multiply."""
        return self.kind.period(self.points) if isinstance(self.kind, Trig) else self.points

    @property
    def output_length(self) -> int:
        return self.points // 2 + 1 if self.kind is Fourier.REAL_TO_COMPLEX else self.points

    @property
    def input_length(self) -> int:
        return self.inverse.output_length

    def output_dtype(self, dtype: Inexact) -> Inexact:
        if self.kind is Fourier.COMPLEX_TO_REAL:
            return real_dtype(dtype)
        return np.result_type(dtype, np.complex64) if self.is_real else dtype


def spectral_shape(shape: Shape, halved: int | None) -> Shape:
    return tuple(n // 2 + 1 if axis == halved else n for axis, n in enumerate(shape))
