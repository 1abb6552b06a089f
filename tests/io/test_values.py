"""What a checkpoint takes, it gives back."""

import collections
import os

import h5py
import numpy as np
import pytest
from support import capped, refused, same, sample, spread, world

import mpibridge as mb

from .io_support import FIXTURES, edit, few_ranks

VALUES = {
    "names": ["vx", "größe", ""],
    "pair": ("a", "b"),
    "table": [["a", "b"], ["c", "d"]],
    "ascii": b"abc",
    "binary": b"\xff\x00\x01\x00",
    "no bytes": b"",
    "blobs": [b"a", b"\xfe"],
    "blobs with NUL": [b"a\0", b"b"],
    "huge": -(2**127) - 1,
    "wide": [2**63 + 1, -1],
    "mixed": [1, "a", b"b", {"c": 2.5}],
    "ragged": [[1], [2, 3]],
    "settings": {
        "z": {"on": True, "n": 3, "most": 2**64 - 1, "dt": 0.5, "phase": 1j, "empty": {}},
        "a": [[1, 2], (3.5,), [], [1, 2.5], [True], ["x"], [*"abcdefghijk", 0]],
        "single": np.float32(2),
    },
}


@few_ranks
def test_values_come_back_with_their_types(folder):
    mb.save(folder / "run.h5", VALUES)
    for path in (folder / "run.h5", FIXTURES / "v2-values.h5"):
        for name, value in VALUES.items():
            assert repr(mb.load(path, name=name)) == repr(value)
    mb.save(folder / "run.h5", {"only": {"a": np.str_("x"), "b": [collections.UserDict(c="d")]}})
    assert mb.load(folder / "run.h5") == {"a": "x", "b": [{"c": "d"}]}


@few_ranks
@pytest.mark.parametrize("kind", ["PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"])
def test_a_generator_goes_on_from_its_saved_state(folder, kind):
    first, second = (np.random.Generator(getattr(np.random, kind)(seed)) for seed in (1, 2))
    first.random(3, np.float32)
    mb.save(folder / "run.h5", {"rng": first.bit_generator.state})
    second.bit_generator.state = mb.load(folder / "run.h5", name="rng")
    same(second.random(5), first.random(5), 0)


@few_ranks
def test_arrays_in_a_dict_stay_distributed_or_plain(folder):
    a, path, layout = sample((5, 4)), folder / "run.h5", mb.slab((5, 4), 1)
    mb.save(path, {"state": {"u": [spread(a), spread(-a)], "k": np.arange(3)}, "t": 1})
    state = mb.load(path, layout, name="state")
    assert (state["u"][1].layout, type(state["k"])) == (layout, np.ndarray)
    same(state["u"][1], -a, 0)
    same(mb.load(path, name="state/u/0"), a, 0)
    same(mb.load(path, name="state/k"), np.arange(3))


@few_ranks
def test_what_format_1_stored_loads_and_is_still_stored_alike(folder):
    old = FIXTURES / "v1-strings.h5"
    values = {name: VALUES[name] for name in ("names", "table", "blobs")}
    values |= {"raw": b"\xff\x01", "fixed": np.bytes_(b"\xff")}
    for name, value in values.items():
        assert mb.load(old, name=name) == value
    assert mb.load(old, name="ascii") == "abc"  # Nothing tells it from other programs' text.
    mb.save(folder / "new.h5", values | {"ascii": b"abc", "numbers": [1, 2.5], "t": 3})
    with h5py.File(old) as before, h5py.File(folder / "new.h5") as now:
        for name in before:
            assert now[name].id.get_type() == before[name].id.get_type()
            assert now[name].dtype.metadata == before[name].dtype.metadata
            assert repr(now[name][()]) == repr(before[name][()])


@few_ranks
def test_what_would_not_come_back_is_refused(folder):
    path, loop = folder / "run.h5", {}
    loop["again"] = loop
    mb.save(path, {"t": 1})
    for kind, match, value in [
        (TypeError, "'x/a/1' is a NoneType", {"a": [1, None]}),
        (TypeError, "is a set", {1}),
        (TypeError, "has the key 1", {1: 2}),
        (TypeError, "has the key 'a/b'", {"a/b": 2}),
        (TypeError, "which HDF5 lacks", np.array(["a"])),
        (TypeError, "which HDF5 lacks", np.datetime64("2020")),
        (ValueError, "holds a NUL", ["a\0"]),
        (ValueError, "no valid Unicode", "\udc80"),
        (ValueError, "item size 0", np.zeros(2, "V0")),
        (ValueError, "contains itself", loop),
    ]:
        with refused(kind, match):
            mb.save(path, {"x": value})
    u = spread(sample((4,)))
    for match, values in [("another value", {"u": u, "/u": u}), ("no group", {"u": u, "u/v": 1})]:
        with refused(ValueError, match):
            mb.save(path, values)
    if world().size > 1:
        with refused(ValueError, "'x/a' differs"):
            mb.save(path, {"x": {"a": [str(world().rank)]}})
    assert (mb.load(path), os.listdir(folder)) == (1, [path.name])


class Metres(np.ndarray):
    def __array_ufunc__(self, *arguments, **options):
        return NotImplemented


@few_ranks
def test_masks_and_units_are_refused_wherever_they_lie(folder):
    path, bare, series = folder / "run.h5", np.array([1, 2]), mb.Series(folder / "run")
    mb.save(path, {"x": np.ma.array(-bare, mask=False)})
    on_one_rank = np.ma.array(bare, mask=[0, world().rank == 0])
    for cause, array in [
        ("mask", on_one_rank),
        ("mask", np.ma.masked),
        ("units", bare.view(Metres)),
    ]:
        for value in (array, [array, bare], {"in": ("a", array)}):
            with refused(TypeError, cause), capped():
                mb.save(path, {"x": value})
        with refused(TypeError, cause), capped():
            series.append(0, {"u": spread(bare)}, {"a": [array]})
    same(mb.load(path), -bare)


@pytest.mark.sweep
@few_ranks
@pytest.mark.parametrize("wrap", [lambda *x: list(x), lambda *x: dict(zip("ab", x, strict=False))])
def test_nesting_is_limited(folder, wrap):
    def nested(levels, copies):
        value = {"leaf": 1}
        for _ in range(levels):
            value = wrap(*[value] * copies)
        return value

    path = folder / "run.h5"
    mb.save(path, {"x": nested(64, 1)})
    for cause, value in [("over 64 levels", nested(65, 1)), ("same parts again", nested(40, 2))]:
        with refused(ValueError, cause), capped(seconds=5):
            mb.save(path, {"x": value})
    assert mb.load(path) == nested(64, 1)


@few_ranks
def test_only_what_needs_it_is_marked_with_a_type(folder):
    path = folder / "run.h5"
    plain = {"u": spread(sample((4,))), "t": 0.5, "n": 2**63, "k": (1, 2), "s": "a", "l": ["a"]}
    mb.save(path, plain | {"b": b"a"})
    with h5py.File(path) as file:
        marks = {name: dict(item.attrs) for name, item in file.items() if item.attrs}
        assert (marks, len(file.attrs)) == ({"b": {"mpibridge_type": "bytes"}}, 0)
    edit(path, lambda file: file["b"].attrs.update(mpibridge_type="set"))
    with refused(ValueError, "unknown mpibridge_type 'set'"):
        mb.load(path, name="b")


@pytest.mark.ranks(2)
def test_unused_bytes_of_a_plain_array_may_differ_between_ranks(folder):
    record = np.dtype([("flag", "i1"), ("value", "f8")], align=True)
    for dtype in (record, np.dtype(np.longdouble)):
        padded = np.full(3 * dtype.itemsize, world().rank, np.uint8).view(dtype)
        numbers = [padded[name] for name in dtype.names] if dtype.names else [padded]
        for part in numbers:
            np.add(np.arange(3, dtype=part.dtype), 1, out=part)
        mb.save(folder / "run.h5", {"state": {"x": padded}})
        np.testing.assert_array_equal(mb.load(folder / "run.h5", name="state")["x"], padded)
        numbers[-1][0] = world().rank
        with refused(ValueError, "differs"):
            mb.save(folder / "run.h5", {"state": {"x": padded}})
