"""Each line of the files in ``cases/`` runs on NumPy's arrays and on ours, and must do the same.

A line is an expression, or statements that change arrays. Its names are those of `ARRAYS`. In
capitals they stay plain, and with a 2 they lie on a layout of their own. A line that starts with
``!`` must raise the kind of error that it raises in NumPy.
"""

import ast
import functools
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.fft
import scipy.signal
from support import draw_layout, every_backend, on_device, refused, same, sample, spread

import mpibridge as mb
from mpibridge import _runtime, _transport
from mpibridge._array.dispatch import FUNCTIONS, Communicates

FILES = sorted((Path(__file__).parent / "cases").glob("*.txt"))
LAYOUTS = {"cpu": 2, "staged": 1, "direct": 1}
"""So many are drawn for each line. Each backend and each rank count draws others."""


def with_ties(shape, seed):
    return sample(shape, seed=seed).round(1)


def with_nans(shape, seed):
    values = with_ties(shape, seed)
    values[sample(shape, seed=seed + 1) > 0.6] = np.nan
    return values


def indices(shape, stop, seed):
    return np.random.default_rng(seed).integers(0, stop, shape)


CUBE, MATRIX, LINE = (5, 4, 3), (6, 4), (11,)
ARRAYS = {
    "u": with_ties(CUBE, 1),
    "v": sample(CUBE, seed=2),
    "n": with_nans(CUBE, 3),
    "f": sample(CUBE, "f4", 4),
    "z": sample(CUBE, complex, 5),
    "k": indices(CUBE, 7, 6),
    "s": sample(CUBE, "i1", 7),
    "b": sample(CUBE, bool, 8),
    "e": np.zeros((0, 3)),
    "o": sample((1, 4, 1), seed=9),
    "m": with_ties(MATRIX, 10),
    "w": sample(MATRIX, seed=11),
    "c": sample(MATRIX, complex, 12),
    "q": sample((4, 4), seed=13),
    "j": indices(MATRIX, 3, 14),
    "x": with_ties(LINE, 15),
    "y": sample(LINE, seed=16),
    "g": with_nans(LINE, 17),
    "i": indices(LINE, 4, 18),
    "t": np.array([-2.0, -0.5, 0, 0.3, 2]),
    "r": sample(4, seed=19),
}
MODULES = {"np": np, "scipy": scipy, "nan": np.nan, "inf": np.inf}
NUMPYS_KINDS = (IndexError, ValueError, TypeError, ZeroDivisionError, OverflowError, RuntimeError)


def lines_of(file):
    return [line for line in file.read_text().splitlines() if line and line[0] != "#"]


def any_layout(rng, shape):
    """Also one whose ranks hold copies, as they do after a sum along one axis of a pencil."""
    if rng.integers(5):
        return draw_layout(rng, shape)
    axes = rng.permutation([0, 1 + rng.integers(len(shape))])
    return mb.zeros(mb.pencil((1, *shape), axes)).sum(axis=0).layout


def distributed(values, layout, rng):
    """At times within a halo, so that the block is not contiguous."""
    if rng.integers(4):
        return spread(values, layout)
    u = mb.zeros(layout, values.dtype, halo=1)
    u.local[...] = on_device(values[layout.slices])
    return u


def operands(line, rng=None):
    """The arrays that a line names. With `rng` they are distributed, alike if of one shape."""
    names = {node.id for node in ast.walk(ast.parse(line)) if isinstance(node, ast.Name)}
    found, layouts = {}, {}
    for name in sorted(names):
        if (values := ARRAYS.get(name.lower().removesuffix("2"))) is None:
            continue
        found[name] = values.copy()
        if rng and name.islower():
            key = values.shape, name.endswith("2")
            if key not in layouts:
                layouts[key] = any_layout(rng, values.shape)
            found[name] = distributed(values, layouts[key], rng)
    return found


def outcome(line, arrays):
    """The value of the line, and then its arrays."""
    *statements, last = ast.parse(line).body
    names, value = {**MODULES, **arrays}, None
    if not isinstance(last, ast.Expr):
        statements.append(last)
    exec(compile(ast.Module(statements, []), "<line>", "exec"), names)
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), "<line>", "eval"), names)
    return value, *(names[name] for name in arrays)


def compare(got, expected):
    if isinstance(expected, tuple | list):
        assert isinstance(got, tuple | list)
        for pair in zip(got, expected, strict=True):
            compare(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert np.isscalar(got) == np.isscalar(expected)
        same(got, expected)
        if isinstance(got, mb.DistArray):
            assert got.local.shape == got.layout.local_shape
    else:
        assert (type(got), got) == (type(expected), expected)


def check(line, rng):
    if not line.startswith("!"):
        compare(outcome(line, operands(line, rng)), outcome(line, operands(line)))
        return
    line = line.removeprefix("! ")
    with pytest.raises(NUMPYS_KINDS) as caught:
        outcome(line, operands(line))
    kind = next(kind for kind in NUMPYS_KINDS if isinstance(caught.value, kind))
    with refused(kind, "^(?!.* is not supported for a DistArray)"):
        outcome(line, operands(line, rng))


@every_backend
@pytest.mark.ranks(1, 2, 3, 4)
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_each_line_does_what_it_does_in_numpy(file, backend):
    ranks = mb.slab(1).comm.size
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        for line in lines_of(file):
            rng = np.random.default_rng([zlib.crc32(f"{line} {backend}".encode()), ranks])
            for _ in range(LAYOUTS[backend]):
                try:
                    check(line, rng)
                except BaseException as error:
                    error.add_note(f"in the line: {line}")
                    raise


@pytest.mark.ranks(2)
@pytest.mark.filterwarnings("ignore")
def test_the_lines_call_every_function_and_local_ones_do_not_communicate(monkeypatch):
    uses, talkers, messages = set(), set(), []

    def watched(original, function):
        @functools.wraps(function)
        def wrapper(*args, **options):
            before, result = len(messages), function(*args, **options)
            uses.add(original)
            if len(messages) > before:
                talkers.add(original)
            return result

        return wrapper

    def counted(method):
        return lambda *args: messages.append(method) or method(*args)

    for original, entry in FUNCTIONS.items():
        function = watched(original, entry.function)
        monkeypatch.setitem(FUNCTIONS, original, entry._replace(function=function))
    for owner, name in [(_runtime.Group, "agree"), (_transport.Transfer, "start")]:
        monkeypatch.setattr(owner, name, counted(getattr(owner, name)))
    rng = np.random.default_rng(0)
    for line in (line for file in FILES for line in lines_of(file) if line[0] != "!"):
        outcome(line, operands(line, rng))
    assert not [function.__name__ for function in set(FUNCTIONS) - uses]
    local = {f for f, entry in FUNCTIONS.items() if entry.communicates is Communicates.NEVER}
    assert local & talkers == {np.where}  # With one argument, it is np.nonzero.
