"""An operator may compute into a temporary operand, and into nothing else."""

import ctypes
import functools
import operator
import tracemalloc

import numpy as np
import pytest
from support import same, sample, spread

import mpibridge as mb
from mpibridge._array import temporaries

pytestmark = pytest.mark.ranks(1, 2, 3)


def on_cpu(a):
    return spread(a).to("cpu")


def test_a_formula_takes_one_block():
    u, v, w = (mb.ones(mb.slab((64, 64, 64)), device="cpu") for _ in range(3))
    tracemalloc.start()
    result = 1 - -((((u * v + w) * 2 - u) * v + np.sqrt(4)) ** 2) / w
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.1 * u.local.nbytes
    assert result.min() == result.max() == 26


def in_objects(*fields):
    array = np.empty(len(fields), object)
    for i, field in enumerate(fields):
        array[i] = field
    return array


def keeping(kept, value):
    kept.append(value)
    return value


class Neutral:
    """It hands on the other operand, as a symbolic 0 or 1 does."""

    def __add__(self, other):
        return other

    __mul__ = __add__


def programs(u, v):
    """Each gives all the arrays that it can still reach."""
    kept = []
    yield (named := u * v) + 1, named
    yield keeping(kept, u * v) + 1, *kept
    yield (u * 2 if not kept else kept[0]) + 1, *kept
    yield (kept[0] if kept else u * 2) + 1, *kept
    add = functools.partial(operator.add, u * v)
    yield add(1), add(2)
    yield from ([x * 2 + 1 for x in (u, v)], sum([u * v] * 3)[None])
    yield (in_objects(u, v)[:, None] * 2 * in_objects(u, v, u)).ravel()
    yield (objects := in_objects(u) * 2) + 1, objects
    yield u * 2 + v * 1j, u * 2 + np.float64(1), u[:, :1] * 2 + v, (u * v).real + 1
    yield u * 2 + np.ones((2, 1, 1), "f4"), u.astype(int) * 2 / 3
    yield in_objects(u) * 2 * np.arange(3)
    total = Neutral()
    for _ in range(2):
        total = total + u * 2 * 3
        kept.append(total)
    for left, factor, right in ((Neutral(), u, 2), (v, Neutral(), None)):
        kept.append(left + factor * (right or kept[-1]))
    yield u, v, *kept


def test_nothing_that_can_be_reached_is_overwritten(monkeypatch):
    monkeypatch.setattr(temporaries, "LEAST_BYTES", 0)
    a, b = sample((6, 4), "f4"), sample((6, 4), "f4", seed=1)

    def flat(values):
        if isinstance(values, tuple | list) or values.dtype == object:
            return [array for value in values for array in flat(value)]
        return [values]

    got, expected = (flat(list(programs(*pair))) for pair in ((on_cpu(a), on_cpu(b)), (a, b)))
    for ours, numpys in zip(got, expected, strict=True):
        same(ours, numpys, 0)


def test_an_array_that_compiled_code_holds_is_no_temporary():
    """As in a Cython class, C code keeps the sum, and passes it on without a new reference."""
    u, held = mb.ones(mb.slab(3 * 2**17), device="cpu"), ctypes.c_void_p()
    add, multiply = ctypes.pythonapi["PyNumber_Add"], ctypes.pythonapi["PyNumber_Multiply"]
    add.restype, multiply.restype = ctypes.c_void_p, ctypes.py_object
    add.errcheck = lambda address, *_: setattr(held, "value", address) or held

    class Compiled:
        __add__ = staticmethod(functools.partial(add, ctypes.py_object(u)))
        __mul__ = staticmethod(functools.partial(multiply, ctypes.py_object(3)))

    field, one = Compiled(), ctypes.py_object(1)
    product = field * (field + one)
    assert (product.max(), ctypes.cast(held, ctypes.py_object).value.max()) == (6, 2)
    ctypes.pythonapi.Py_DecRef(held)


def test_a_subclass_keeps_what_it_has_computed(monkeypatch):
    monkeypatch.setattr(temporaries, "LEAST_BYTES", 0)
    kept = []

    class Remembering(mb.DistArray):
        def __array_ufunc__(self, *args, **options):
            return keeping(kept, super().__array_ufunc__(*args, **options))

    u = on_cpu(np.ones(4))
    total = Remembering(u.local, u.layout) * 2 + 1
    assert (total.max(), kept[0].max()) == (3, 2)


def test_pow_takes_no_modulus():
    u, v = on_cpu(np.ones(4)), on_cpu(np.zeros(4))
    with pytest.raises(TypeError):
        pow(u, 2, v)
    assert v.max() == 0
