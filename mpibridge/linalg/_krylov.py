"""Conjugate gradients and GMRES, with two reductions in an iteration."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from .. import _device
from .._array import DistArray, check_array
from .._array.base import check_floating, check_together
from .._array.dispatch import described, distributed
from .._device import Array
from .._numpy.placing import Operand, as_array
from ._fields import Fields, Operator, check_operator

Guess = Operand | Literal["Mb"] | None


def _count(value: int | None, name: str, default: int) -> int:
    if value is not None and operator.index(value) < 1:
        raise ValueError(f"{name} is {value}, but must be at least 1.")
    return default if value is None else operator.index(value)


class _Problem:
    """A checked system ``A x = b``, with the first guess `x` and its `residual`. Collective."""

    def __init__(
        self, name: str, A: Operator, b: DistArray, x0: Guess, M: Operator | None, **options: Any
    ) -> None:
        with b._collective(name) as call:
            check_operator(A, "A", b.size)
            if M is not None:
                check_operator(M, "M", b.size)
            guess = None if x0 is None or (isinstance(x0, str) and x0 == "Mb") else as_array(x0)
            if guess is not None and guess.shape != b.shape:
                raise ValueError(f"x0 has shape {guess.shape}, but b has {b.shape}.")
            check_together(list(distributed([b, guess])))
            check_floating(dtype := _inexact(b.dtype))
            rtol, atol = float(options["rtol"]), float(options["atol"])
            if not (rtol >= 0 and atol >= 0):
                raise ValueError(f"rtol is {rtol} and atol is {atol}. Neither may be negative.")
            self.maxiter = _count(options["maxiter"], "maxiter", 10 * b.size)
            self.restart = min(_count(options.get("restart"), "restart", 20), b.size)
            if options.get("callback_type") not in (None, "x", "pr_norm", "legacy"):
                raise ValueError("callback_type must be 'x', 'pr_norm' or 'legacy'.")
            if call.compares:
                given = [x if not callable(x) else "a function" for x in (A, M)]
                call.agree(**options, operators=described(given), x0=described(x0))
        self.fields, self._A, self._M = Fields(b), A, M
        self.b = self.fields.vector(b).astype(dtype)
        if guess is not None:
            first = self.fields.vector(guess)
            self.x = first.astype(np.result_type(dtype, 1j if first.dtype.kind == "c" else 1))
        else:
            self.x = b.xp.zeros_like(self.b) if x0 is None else self.M(self.b).copy()
        self.residual = self.b - self.fields.apply(A, "A", self.x)  # Only now is A's dtype known.
        check_floating(dtype := self.residual.dtype)
        self.b, self.x = (v.astype(dtype, copy=False) for v in (self.b, self.x))
        (self.b_norm,) = self.fields.norms(self.b)
        self.tolerance = max(atol, rtol * self.b_norm) if self.b_norm < math.inf else math.nan

    def A(self, vector: Array) -> Array:
        return self._applied(self._A, "A", vector)

    def M(self, vector: Array) -> Array:
        return vector if self._M is None else self._applied(self._M, "M", vector)

    def _applied(self, linear: Operator, name: str, vector: Array) -> Array:
        result = self.fields.apply(linear, name, vector)
        if not np.can_cast(result.dtype, vector.dtype, "same_kind"):
            raise TypeError(
                f"{name} gave {result.dtype} for a field of {vector.dtype}. Make b complex, or "
                "return the real part."
            )
        return result.astype(vector.dtype, copy=False)


def _inexact(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    return np.dtype(float) if dtype.kind in "biu" or dtype.char == "e" else dtype.newbyteorder("=")


def cg(
    A: Operator,
    b: DistArray,
    x0: Guess = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Operator | None = None,
    callback: Callable[[DistArray], object] | None = None,
) -> tuple[DistArray, int]:
    """Solve ``A x = b`` by conjugate gradients, as `scipy.sparse.linalg.cg` does. Collective.

    Parameters
    ----------
    A : callable or DistArray
        Hermitian and positive definite. A function gets a new field like `b`, with its halo, and
        returns one of that shape. A matrix, dense or sparse, multiplies the flattened field.
    b : DistArray
        Of any shape.
    x0 : DistArray, array_like or "Mb", optional
        The first guess, which is left as it is; zero by default.
    rtol, atol : float
        It stops once ``norm(b - A x) <= max(rtol * norm(b), atol)``.
    maxiter : int, optional
        The most iterations; ten times the size of `b` by default.
    M : callable or DistArray, optional
        The preconditioner, which is near the inverse of `A`, and is given as that is.
    callback : callable, optional
        It gets `x` after each iteration.

    Returns
    -------
    x : DistArray
        With the shape, layout and halo of `b`.
    info : int
        0 if it has converged, and else `maxiter`. It gives up at once if it meets a NaN.

    Examples
    --------
    >>> b = mb.ones(mb.slab((4, 3)))
    >>> x, info = mb.linalg.cg(lambda u: 4 * u - np.roll(u, 1, 0) - np.roll(u, -1, 0), b)
    >>> float(x.max()), info
    (0.5, 0)
    """
    options = {"rtol": rtol, "atol": atol, "maxiter": maxiter, "callback": callback is not None}
    with _device.current(check_array(b, "b")._local):
        problem = _Problem("mpibridge.linalg.cg", A, b, x0, M, **options)
        if not problem.b_norm:
            return problem.fields.field(problem.b), 0
        has_converged = _conjugate_gradients(problem, callback)
        return problem.fields.field(problem.x), 0 if has_converged else problem.maxiter


def _conjugate_gradients(problem: _Problem, callback: Callable[[DistArray], object] | None) -> bool:
    fields, x, residual = problem.fields, problem.x, problem.residual
    direction, previous = _device.xp_of(x).zeros_like(x), math.inf
    for _ in range(problem.maxiter):
        smoothed = problem.M(residual)
        square, overlap = fields.dots((residual, residual), (residual, smoothed)).tolist()
        if math.sqrt(square.real) <= problem.tolerance:
            return True
        direction *= overlap / previous
        direction += smoothed
        image = problem.A(direction)
        (curvature,) = fields.dots((direction, image)).tolist()
        if not (overlap and 0 < abs(curvature) < math.inf):
            return False
        x += overlap / curvature * direction
        residual -= overlap / curvature * image
        previous = overlap
        if callback is not None:
            callback(fields.field(x))
    return False


def gmres(
    A: Operator,
    b: DistArray,
    x0: Guess = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Operator | None = None,
    callback: Callable[[Any], object] | None = None,
    callback_type: Literal["x", "pr_norm", "legacy"] | None = None,
) -> tuple[DistArray, int]:
    """Solve ``A x = b`` by restarted GMRES, as `scipy.sparse.linalg.gmres` does. Collective.

    Parameters
    ----------
    A, b, x0, rtol, atol, M
        As for `cg`, but `A` and `M` need not be Hermitian. `M` is applied on the left.
    restart : int, optional
        The iterations in a cycle, each of which keeps one field; 20 by default.
    maxiter : int, optional
        The most cycles; ten times the size of `b` by default.
    callback : callable, optional
    callback_type : {"x", "pr_norm", "legacy"}, optional
        With ``"x"`` the callback gets `x` after each cycle. Otherwise it gets the preconditioned
        residual's norm over that of `b`, after each iteration. With a callback and ``"legacy"``,
        which is the default, `maxiter` counts iterations.

    Returns
    -------
    x : DistArray
        With the shape, layout and halo of `b`.
    info : int
        0 if it has converged, and else `maxiter`. It gives up at once if it meets a NaN.

    Examples
    --------
    >>> b = mb.ones(mb.slab((4, 3)))
    >>> x, info = mb.linalg.gmres(lambda u: 3 * u - np.roll(u, 1, 0), b)
    >>> round(float(x.max()), 9), info
    (0.5, 0)
    """
    options = {"rtol": rtol, "atol": atol, "maxiter": maxiter, "callback": callback is not None}
    with _device.current(check_array(b, "b")._local):
        name = "mpibridge.linalg.gmres"
        problem = _Problem(
            name, A, b, x0, M, restart=restart, callback_type=callback_type, **options
        )
        fields, residual = problem.fields, problem.residual
        if not problem.b_norm:
            return fields.field(problem.b), 0
        counts_iterations = callback is not None and callback_type in (None, "legacy")
        basis = b.xp.empty((problem.restart + 1, residual.size), residual.dtype)
        left, margin, is_exhausted = problem.maxiter, 1.0, False
        while True:
            basis[0] = problem.M(residual)
            norm, smoothed_norm = fields.norms(residual, basis[0])
            if norm <= problem.tolerance:
                return fields.field(problem.x), 0
            if not left or is_exhausted or not 0 < smoothed_norm < math.inf:
                return fields.field(problem.x), problem.maxiter
            # A cycle sees only the preconditioned residual, and hopes that both fall alike.
            cycle, goal = (
                _Cycle(problem, basis, smoothed_norm),
                smoothed_norm / norm * problem.tolerance,
            )
            for _ in range(min(problem.restart, left) if counts_iterations else problem.restart):
                is_exhausted = not cycle.extend()
                left -= counts_iterations
                if callback is not None and callback_type != "x":
                    callback(cycle.remainder / problem.b_norm)
                if is_exhausted or cycle.remainder <= margin * goal:
                    margin /= 4
                    break
            left -= not counts_iterations
            problem.x += cycle.correction()
            residual = problem.b - problem.A(problem.x)
            if callback is not None and callback_type == "x":
                callback(fields.field(problem.x))


class _Cycle:
    """Arnoldi's basis from its first row on, and its least-squares problem, kept triangular."""

    def __init__(self, problem: _Problem, basis: Array, norm: float) -> None:
        self._problem, self._basis = problem, basis
        basis[0] /= norm
        self._columns: list[list[complex]] = []
        self._rotations: list[tuple[complex, complex]] = []
        self._right_side: list[complex] = [norm]

    @property
    def remainder(self) -> float:
        """The norm of the preconditioned residual that `correction` would leave."""
        return abs(self._right_side[-1])

    def extend(self) -> bool:
        """Add a vector to the basis. False if there is none to add."""
        problem, count = self._problem, len(self._columns) + 1
        xp, known, new = _device.xp_of(self._basis), self._basis[:count], self._basis[count]
        new[...] = problem.M(problem.A(known[-1]))
        passes = []
        # Gram-Schmidt against all vectors at once takes one reduction, but must be done twice.
        for _ in range(2):
            totals = problem.fields.sums([(known @ new.conj()).conj(), xp.vdot(new, new)])
            new -= xp.asarray(totals[:-1].astype(new.dtype)) @ known
            passes.append(totals.tolist())
        (*coarse, square_before), (*fine, square) = passes
        length = math.sqrt(max(square.real - sum(abs(part) ** 2 for part in fine), 0))
        is_new = bool(length > np.finfo(new.dtype).eps * math.sqrt(square_before.real))
        if is_new:
            new /= length
        self._add_column(list(map(operator.add, coarse, fine)), length if is_new else 0)
        return is_new

    def _add_column(self, column: list[complex], below: float) -> None:
        for i, (cosine, sine) in enumerate(self._rotations):
            upper, lower = column[i : i + 2]
            column[i] = cosine.conjugate() * upper + sine * lower
            column[i + 1] = cosine * lower - sine * upper
        if radius := math.hypot(abs(column[-1]), below):  # Else A is singular.
            cosine, sine, last = column[-1] / radius, below / radius, self._right_side.pop()
            self._rotations.append((cosine, sine))
            self._columns.append([*column[:-1], radius])
            self._right_side += [cosine.conjugate() * last, -sine * last]

    def correction(self) -> Array:
        weights = self._right_side[:-1]
        for j, column in reversed(list(enumerate(self._columns))):
            weights[j] /= column[j]
            weights[:j] = [
                w - weights[j] * entry for w, entry in zip(weights, column[:j], strict=False)
            ]
        known = self._basis[: len(weights)]
        return _device.xp_of(known).asarray(weights, known.dtype) @ known
