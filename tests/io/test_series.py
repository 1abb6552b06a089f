"""A series gives back what was appended, and stays whole whatever happens to the job."""

import itertools
import os
import shutil
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
from support import draw_layout, draw_shape, everyones, refused, run, same, sample, spread, world

import mpibridge as mb
from mpibridge._io import raw

from .io_support import FIXTURES, by_rank_0, edit, few_ranks, full_disk

A = sample((6, 5, 4))
on_3 = pytest.mark.ranks(3)


def filled(folder, times=(0, 1, 2), **options):
    series = mb.Series(folder, **options)
    for time in times:
        series.append(time, {"u": spread(A + time)})
    return series


def indexed(folder):
    """The times in the index, all of whose files have to be there."""
    if not (folder / "series.xdmf").exists():
        return []
    root = ElementTree.parse(folder / "series.xdmf")
    for item in root.iterfind(".//DataItem[@Format='HDF']"):
        assert (folder / item.text.partition(":")[0]).exists()
    return [float(time.get("Value")) for time in root.iter("Time")]


def contents(folder):
    everyones(None)
    found = {path.name: path.read_bytes() for path in folder.iterdir()}
    everyones(None)
    return found


@pytest.mark.ranks(1, 3, 4)
def test_drawn_fields_come_back(folder, monkeypatch, backend):
    monkeypatch.setattr(raw, "tile_elements", lambda elements, itemsize: 150)
    rng, series = np.random.default_rng(world().size), mb.Series(folder)
    dtypes = ["c16", "?", "f2", "f8", "i1", "u8", "c8", "f4", "i8", "u2"]
    for time, short_run in enumerate([2**16, 8] if backend == "cpu" else [2**16]):
        monkeypatch.setattr(raw, "SHORT_RUN", short_run)
        arrays = {
            t: sample(draw_shape(rng), t, time) for t in dtypes[: 10 if backend == "cpu" else 4]
        }
        arrays["empty"] = np.zeros((3, 0))
        series.append(time, {t: spread(a, draw_layout(rng, a.shape)) for t, a in arrays.items()})
        for name, a in arrays.items():
            same(series.load(-1, name, draw_layout(rng, a.shape)), a, 0)
            path = folder / f"snapshot-{time:06}.h5"
            same(mb.load(path, draw_layout(rng, a.shape), name=name), a, 0)


@few_ranks
def test_load_gives_a_snapshots_fields_bit_for_bit(folder):
    path, series = folder / "snapshot-000000.h5", mb.Series(folder, lengths=(1, 2))
    odd = np.array([[9.969209968386869e36, -0.0, np.inf], [np.nan, -np.nan, 5e-324]])
    fields = {"x": odd, "a/b": np.full((2, 3), 65535, "u2"), "v": sample((3, 2, 3), "c8")}
    series.append(0.5, {name: spread(a) for name, a in fields.items()})
    for name, a in (fields | {"field_x": odd}).items():
        assert mb.load(path, name=name).gather(None).tobytes() == a.tobytes()
    same(mb.load(path, name="v", region=np.s_[::-2, 1]), fields["v"][::-2, 1], 0)
    assert mb.load(path, name="time") == 0.5
    with refused(ValueError, "belongs to a snapshot"):
        mb.save(path, spread(fields["v"]), name="v")
    series.append(1, {"only": spread(odd)})
    same(mb.load(folder / "snapshot-000001.h5"), odd, 0)


@pytest.mark.ranks(4)
@pytest.mark.backends("cpu", "staged")
def test_halos_stacks_copies_and_other_rank_counts(folder, backend):
    layout, v = mb.pencil(A.shape), sample((3, *A.shape))
    u = mb.zeros(layout, halo=1)
    u[...] = spread(A, layout)
    copies = u.sum(axis=1)
    fields = {"u": u, "v": spread(v, layout.stacked(3)), "sum": copies, "host": u.to("cpu")}
    series = mb.Series(folder, lengths=(1, 2, 3))
    series.append(np.float32(0.5), fields)
    same(series.load(0, "sum", copies.layout), A.sum(axis=1))
    assert series.load(0, "v").layout == mb.slab(A.shape).stacked(3)
    assert series.load(0, "u").device == u.device
    others = mb.Series(folder, comm=world().Split(world().rank == 0))
    for name, a in {"u": A, "v": v, "host": A}.items():
        same(others.load(0, name), a, 0)
    with refused(ValueError, "another communicator"):
        others.append(1, fields)


@on_3
def test_going_on_and_restarting(folder, monkeypatch):
    monkeypatch.chdir(folder)
    first = filled("deep/run", lengths=2.0)
    monkeypatch.chdir("/")
    same(first.load(-3, "u"), A, 0)
    moved = folder / "a: ü%20 #"
    by_rank_0(lambda: (folder / "deep/run").rename(moved))
    foreign = ["notes.txt", "snapshot-1.h5", "snapshot-000009.h5.bak"]
    by_rank_0(lambda: [(moved / name).write_text("mine") for name in foreign])
    before, series = contents(moved), mb.Series(moved)
    for time in (2, 1.5):
        with refused(ValueError, "call truncate first"):
            series.append(time, {"u": spread(A)})
    assert contents(moved) == before
    series.truncate(1)
    earlier = (moved / "snapshot-000001.h5").stat()
    series.append(1.5, {"u": spread(-A)})
    assert (
        series.times == mb.Series(moved, lengths=(2, 2, 2)).times == indexed(moved) == [0, 1, 1.5]
    )
    assert (moved / "snapshot-000001.h5").stat().st_mtime_ns == earlier.st_mtime_ns
    same(series.load(2, "u"), -A, 0)
    with h5py.File(moved / "snapshot-000002.h5") as file:
        same(file["x"][()], np.arange(6) * 2.0 / 6, 0)
    with refused(ValueError, r"lengths is 3.0, but .* have 2.0"):
        mb.Series(moved, lengths=3)
    series.truncate(-np.inf)
    assert (series.times, contents(moved)) == ([], dict.fromkeys(foreign, b"mine"))


@on_3
def test_a_restart_gets_its_attributes_and_its_particles(folder):
    attrs = {"step": 2**60 + 1, "nu": 0.1, "note": "größe", "none": "", "k": [1], "of": ["a", "b"]}
    x, series = sample((3, 20)), filled(folder, [0], lengths=(1, 2, 3))
    series.append(1, {"u": spread(A), "positions": spread(x)}, attrs)
    series = mb.Series(folder)
    assert (series.attrs(0), series.attrs(-1)) == ({}, attrs)
    same(positions := series.load(-1, "positions"), x, 0)
    assert positions.layout == mb.slab(x.shape, axis=1)


@on_3
def test_two_writers_never_mix(folder):
    first, second = filled(folder), mb.Series(folder)
    second.append(3, {"u": spread(A)})
    for _ in range(2):
        before = contents(folder)
        for call in (lambda: first.append(9, {"u": spread(A)}), lambda: first.truncate(0)):
            with refused(ValueError, "changed since it was opened"):
                call()
        assert contents(folder) == before
        second.truncate(1)
        second.append(1.5, {"u": spread(A)})
    for call in (lambda: first.load(2, "u"), lambda: first.attrs(2)):
        with refused(ValueError, "changed since the series was opened"):
            call()


@on_3
def test_bad_arguments_change_nothing(folder):
    series, u, rank = filled(folder, [0], lengths=(1, 2, 3)), spread(A), world().rank
    before, text = contents(folder), mb.from_array(np.array(["a"]), device="cpu")
    for kind, match, arguments in [
        (TypeError, "real number", ("1", {"u": u})),
        (ValueError, "nan", (np.nan, {"u": u})),
        (ValueError, "finite", (np.inf, {"u": u})),
        (ValueError, "time differs", (1 + rank, {"u": u})),
        (TypeError, "must be a dict", (1, u)),
        (ValueError, "is empty", (1, {})),
        (TypeError, "must be a string", (1, {0: u})),
        (ValueError, "printable", (1, {"a\0": u})),
        (ValueError, "fields differs", (1, {str(rank): u})),
        (TypeError, "must be a DistArray", (1, {"u": A if rank else u})),
        (TypeError, "into attrs", (1, {"u": u, "energy": 0.5})),
        (TypeError, "only booleans and numbers", (1, {"u": u, "text": text})),
        (ValueError, "no field has 3 axes", (1, {"u": spread(A[0])})),
        (ValueError, "layout.stacked", (1, {"u": spread(sample((4, 2, 2, 2)))})),
        (TypeError, "attrs must be a dict", (1, {"u": u}, [1])),
        (ValueError, "'a' differs", (1, {"u": u}, {"a": rank})),
        (ValueError, "over 64000 bytes", (1, {"u": u}, {"a": np.zeros(9000)})),
        *(
            (ValueError, "cannot be called", (1, {"u": u}, {k: 1}))
            for k in ("a/b", "mpibridge_series")
        ),
        *(
            (TypeError, "as JSON", (1, {"u": u}, {"a": v}))
            for v in (None, 1j, {}, A, u, [1, "a"], 2**70)
        ),
    ]:
        with refused(kind, match):
            series.append(*arguments)
    for kind, match, call in [
        (IndexError, "has 1 snapshots", lambda: series.load(-2, "u")),
        (TypeError, "times.index", lambda: series.load(0.0, "u")),
        (ValueError, r"no field 'x'.*\['u'\]", lambda: series.load(0, "x")),
        (ValueError, "the layout has", lambda: series.load(0, "u", mb.slab(A.T.shape))),
        (ValueError, "nan", lambda: series.truncate(np.nan)),
        (ValueError, "time differs", lambda: series.truncate(-rank)),
        (ValueError, "positive", lambda: mb.Series(folder, lengths=(1, -1))),
        (ValueError, "1 to 3 numbers", lambda: mb.Series(folder, lengths=())),
        (ValueError, "folder differs", lambda: mb.Series(folder / str(rank))),
        (FileExistsError, "series.xdmf", lambda: mb.Series(folder / "series.xdmf")),
    ]:
        with refused(kind, match):
            call()
    assert (series.times, contents(folder)) == ([0], before)


@on_3
def test_files_that_are_not_what_their_names_say(folder):
    series, path = filled(folder, [0]), folder / "snapshot-000001.h5"
    by_rank_0(lambda: (folder / "series.xdmf").write_text("<Xdmf/>"))
    for call in (
        lambda: mb.Series(folder).truncate(-1),
        lambda: series.append(1, {"u": spread(A)}),
    ):
        with refused(FileExistsError, "did not write this index"):
            call()
    assert contents(folder)["series.xdmf"] == b"<Xdmf/>"
    by_rank_0(lambda: (folder / "series.xdmf").write_text(""))
    assert mb.Series(folder).times == indexed(folder) == [0]
    whole = (folder / "snapshot-000000.h5").read_bytes()
    for kind, match, content, change in [
        (OSError, "cut off", whole[:-9], None),
        (ValueError, "two runs", whole, None),
        (ValueError, "did not write it", whole, lambda file: file.attrs.clear()),
        (ValueError, "is damaged", whole, lambda file: file.pop("time")),
        (ValueError, "format 3.*newer", whole, lambda file: file.attrs.update(mpibridge_series=3)),
    ]:
        by_rank_0(lambda content=content: path.write_bytes(content))
        if change:
            edit(path, change)
        with refused(kind, f"000001.h5.*{match}"):
            mb.Series(folder)


@on_3
def test_a_failure_on_one_rank_can_be_tried_again(folder, monkeypatch):
    def failing(function, name):
        def call(*paths):
            if os.path.basename(paths[-1]) == name:
                raise OSError(5, "bad sector")
            function(*paths)

        return call

    series, u = filled(folder), spread(sample((100, 40, 40)))
    before = contents(folder)
    for rank in (0, 1):
        with full_disk(u.nbytes // 2, rank), pytest.raises(OSError, match=r"large|write|full"):
            series.append(3, {"u": u})
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", failing(os.replace, "series.xdmf"))
        with refused(OSError, "bad sector"):
            series.append(3, {"u": u})
    assert contents(folder) == before
    series.append(3, {"u": u})
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", failing(os.unlink, "snapshot-000002.h5"))
        with refused(OSError, "bad sector"):
            series.truncate(0)
    assert series.times == [0, 1, 2]
    series.truncate(0)
    assert series.times == indexed(folder) == [0]


@pytest.mark.ranks(1)
def test_every_state_that_a_kill_can_leave(folder, monkeypatch):
    """A kill leaves the folder as it is then, so it is copied before each step on the disk."""

    def copying(function):
        def call(*arguments):
            states.append(shutil.copytree(folder / "run", folder / str(len(states))))
            function(*arguments)

        return call

    series, states = filled(folder / "run"), []
    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "fsync"):
            patch.setattr(os, name, copying(getattr(os, name)))
        series.append(3, {"u": spread(A + 3)})
        series.truncate(0)
    counts = []
    for state in states:
        listed, series = indexed(state), mb.Series(state)
        counts.append(count := len(series.times))
        assert series.times == indexed(state) == list(range(count))
        assert listed == series.times[: len(listed)]
        same(series.load(-1, "u"), A + (count - 1), 0)
        series.append(9, {"u": spread(A)})
        assert indexed(state) == [*range(count), 9]
    assert [count for count, _ in itertools.groupby(counts)] == [3, 4, 3, 2, 1]


def test_a_rank_is_killed_in_the_middle_of_an_append(tmp_path):
    code = """import os, sys, mpibridge as mb
series, u = mb.Series(sys.argv[1]), mb.ones(mb.slab((20, 10)))
series.append(0, {"u": u})
if u.layout.comm.rank == 1:
    mb._io.raw.tiles = lambda *arguments: os.kill(os.getpid(), 9)
series.append(1, {"u": u})"""
    assert run(2, "-c", code, tmp_path).returncode != 0
    assert [path.name for path in tmp_path.glob("*.h5")] == ["snapshot-000000.h5"]
    assert indexed(tmp_path) == [0]


@pytest.mark.ranks(1, 3)
def test_a_series_of_format_1_opens(folder):
    by_rank_0(lambda: shutil.copytree(FIXTURES / "v1-series", folder / "run"))
    series, a = mb.Series(folder / "run", lengths=(1, 2)), np.arange(12.0).reshape(4, 3)
    assert series.times == [0, 0.5]
    same(series.load(0, "u"), a, 0)
    later = {"a/b": a > 4, "x": a.astype("f2"), "v": np.stack([a, -a]) * 1j, "line": np.arange(5)}
    for name, expected in later.items():
        same(series.load(1, name), expected, 0)
    series.append(1, {"u": spread(a)})
    series.truncate(0.5)
    # The index is made anew from old snapshots, and must go on naming the datasets that they have.
    assert contents(folder / "run") == contents(FIXTURES / "v1-series")
