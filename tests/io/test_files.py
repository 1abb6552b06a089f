import errno
import os
import shutil

import h5py
import numpy as np
import pytest
from support import (
    capped,
    draw_layout,
    draw_shape,
    every_backend,
    every_count,
    everyones,
    refused,
    run,
    same,
    sample,
    spread,
    world,
)

import mpibridge as mb
from mpibridge import _geometry
from mpibridge._io import npy, raw

from .io_support import FIXTURES, both_formats, by_rank_0, few_ranks, full_disk


def plain_load(path, name="data"):
    if path.suffix == ".npy":
        return np.load(path)
    with h5py.File(path) as file:
        return file[name][()]


@every_backend
@pytest.mark.backends("cpu", "staged")
@every_count
@both_formats
def test_drawn_arrays_make_ordinary_files(folder, suffix):
    rng, path = np.random.default_rng(12), folder / f"ü: x{suffix}"
    for seed, shape in enumerate(
        [(3, 8), (0, 2), (70, 80, 60), *(draw_shape(rng) for _ in range(5))]
    ):
        a = sample(shape, ["f4", "i2", "f8", "?", "c16"][seed % 5], seed)
        mb.save(path, spread(a, draw_layout(rng, shape) if seed else None))
        same(plain_load(path), a, 0)
        same(mb.load(path, draw_layout(rng, shape)), a, 0)
        assert mb.load(str(path)).layout == mb.slab(shape)
    assert os.listdir(folder) == [path.name]


@pytest.mark.ranks(4)
@both_formats
def test_any_rank_count_loads_what_any_other_saved(folder, suffix):
    a, path = sample((7, 5, 3)), folder / f"u{suffix}"
    comms = [world().Split(world().rank >= count) for count in (1, 3, 4)]
    for writers, count in zip(comms, (1, 3, 4), strict=True):
        if world().rank < count:
            mb.save(path, spread(a + count, mb.pencil(a.shape, comm=writers)))
        everyones(None)
        for readers in comms:
            same(mb.load(path, comm=readers), a + count, 0)
        everyones(None)
    mb.save(path, spread(a, mb.pencil(a.shape)).sum(axis=1))  # Ranks hold copies of it.
    same(mb.load(path), a.sum(axis=1))


@pytest.mark.ranks(3)
def test_checkpoints_and_named_datasets(folder):
    a, path, link = sample((5, 4)), folder / "run.H5", folder / "latest"
    mb.save(path, {"fields/u": spread(a), "t": 0.25, "step": 7, "note": "größe", "k": np.arange(3)})
    by_rank_0(lambda: (path.chmod(0o640), link.symlink_to(path)))
    for factor in (2, 3):
        mb.save(link, spread(factor * a), name="v")
    assert [mb.load(path, name=name) for name in ("t", "step", "note")] == [0.25, 7, "größe"]
    for name, expected in [("fields/u", a), ("v", 3 * a), ("k", np.arange(3))]:
        same(mb.load(path, name=name), expected)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)
    with refused(ValueError, "is a group"):
        mb.save(path, spread(a), name="fields")
    with refused(ValueError, r"no dataset 'w'.*'fields/u'.*'v'"):
        mb.load(path, name="w")
    with refused(ValueError, "needs name="):
        mb.load(path)
    mb.save(path, {"t": 1.0})
    assert mb.load(path) == 1


@pytest.mark.ranks(1, 3)
def test_files_as_people_have_them(folder):
    a = sample((5, 4, 3))

    def write():
        for version in (1, 2, 3):
            for kind, b in [("F", np.asfortranarray(a)), ("big", a.astype(">f8"))]:
                with open(
                    folder / f"{kind}{version}.{['NPY', 'h5', ''][version - 1]}", "wb"
                ) as file:
                    np.lib.format.write_array(file, b, (version, 0))
        for name, options in [
            ("a.hdf5", {"chunks": (2, 2, 2)}),
            ("b", {"compression": "gzip", "dtype": ">f8"}),
        ]:
            with h5py.File(folder / name, "w", userblock_size=512) as file:
                file.create_dataset("in/here", data=a, **options)

    by_rank_0(write)
    for path in sorted(folder.iterdir()):
        same(mb.load(path, mb.pencil(a.shape, (2, 0))), a, 0)
    records = np.array([(1, 2.5), (3, 4.5)], [("größe_λ", "i4"), ("b", "f8")])
    mb.save(folder / "records.npy", mb.scatter(records, mb.slab(2), device="cpu"))
    same(mb.load(folder / "records.npy", device="cpu").gather(None), records, 0)


@pytest.mark.ranks(2)
def test_files_that_are_refused(folder):
    u = spread(sample((50, 40)))
    for suffix in (".npy", ".h5"):
        mb.save(folder / f"whole{suffix}", u)
    whole = (folder / "whole.npy").read_bytes()
    broken = {
        "cut off": whole[:-1],
        "cut off or damaged": whole[:40],
        "needs 32": whole.replace(b"(50, 40)}" + b" " * 12, b"(1000000000000, 40)} ".ljust(21)),
        "damaged header": whole.replace(b"descr", b"[[[[["),
        "unknown .npy version": whole[:6] + b"\x09" + whole[7:],
        "neither": b"1,2,3\n",
        "Is it cut off": (folder / "whole.h5").read_bytes()[:-100],
    }
    path = folder / "broken"
    for cause, content in broken.items():
        by_rank_0(lambda content=content: path.write_bytes(content))
        with refused((ValueError, OSError), cause):
            mb.load(path)
    by_rank_0(lambda: np.save(folder / "objects.npy", np.array([None])))
    for kind, match, call in [
        (ValueError, "pickled", lambda: mb.load(folder / "objects.npy")),
        (ValueError, "the layout has", lambda: mb.load(folder / "whole.h5", mb.slab((40, 50)))),
        (
            FileNotFoundError,
            "none",
            lambda: mb.load(folder / ("none" if world().rank else "whole.npy")),
        ),
        (FileNotFoundError, "none", lambda: mb.save(folder / "none" / "u.npy", u)),
        (OSError, "no regular file", lambda: mb.save(folder, u)),
        (ValueError, "path differs", lambda: mb.save(folder / f"{world().rank}.npy", u)),
        (ValueError, "'u' differs", lambda: mb.save(folder / "u.h5", {"u": u.local})),
        (TypeError, "'t' is a NoneType", lambda: mb.save(folder / "u.h5", {"t": None})),
        (ValueError, "suffix .h5", lambda: mb.save(folder / "u.npy", u, name="u")),
        (ValueError, "no HDF5 file", lambda: mb.save(folder / "whole.npy.lnk", u, name="u")),
    ]:
        by_rank_0(lambda: (folder / "whole.npy.lnk").write_bytes(whole))
        with refused(kind, match):
            call()


@few_ranks
def test_a_disk_that_fills_up_while_hdf5_writes(folder):
    path, u = folder / "run.h5", spread(sample((400, 400)))
    mb.save(path, {"t": 1})
    for values, name in [
        (u, None),
        (u, "u"),
        ({"k": np.ones(99_999)}, None),
        ({str(i): "text" * 500 for i in range(150)}, None),
    ]:
        with full_disk(200_000, rank=0), pytest.raises(OSError, match="too large") as caught:
            mb.save(path, values, name=name)
        assert caught.value.errno == errno.EFBIG
    assert (mb.load(path), os.listdir(folder)) == (1, [path.name])


@pytest.mark.ranks(2, 3)
@both_formats
@pytest.mark.parametrize("axis", [0, 1])
def test_a_write_that_fails_on_one_rank_leaves_the_earlier_file(folder, suffix, axis):
    a, path = sample((400, 400)), folder / f"u{suffix}"
    mb.save(path, spread(a))
    with (
        full_disk(a.nbytes * 3 // 5, rank=1),  # Partway through what it writes.
        pytest.raises(OSError, match=r"cannot write|disk full") as caught,
    ):
        mb.save(path, spread(-a, mb.slab(a.shape, axis)))
    assert set(everyones(caught.value.errno)) in ({errno.EIO}, {errno.ENOSPC})
    same(mb.load(path), a, 0)
    assert os.listdir(folder) == [path.name]


@pytest.mark.sweep
@both_formats
def test_a_rank_is_killed_in_the_middle_of_a_save(tmp_path, suffix):
    code = f"""import os, sys, mpibridge as mb
from {raw.__name__} import tiles
u = mb.ones(mb.slab((2000, 1000)))
mb.save(sys.argv[1], u)
def dying(*arguments):
    yield next(tiles(*arguments))
    os.kill(os.getpid(), 9)
if u.layout.comm.rank == 1:
    mb._io.raw.tiles = dying
mb.save(sys.argv[1], -u)"""
    path = tmp_path / f"u{suffix}"
    assert run(3, "-c", code, path).returncode != 0
    assert len(list(tmp_path.glob(".u*.partial"))) == 1
    same(plain_load(path), np.ones((2000, 1000)), 0)


@pytest.mark.ranks(1, 2, 3, 4)
def test_files_of_the_first_release_load():
    a = np.arange(24, dtype="f4").reshape(3, 8)
    same(mb.load(FIXTURES / "v1.npy"), a, 0)
    same(mb.load(FIXTURES / "v1.h5"), a, 0)
    same(mb.load(FIXTURES / "v1-checkpoint.h5", name="u"), a + 1j, 0)
    assert mb.load(FIXTURES / "v1-checkpoint.h5", name="t") == 0.5


@few_ranks
@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".npz", ".MAT", ".csv"])
def test_the_suffix_of_another_format_is_refused(folder, suffix):
    a, path = sample((4, 3)), folder / f"o{suffix}"
    for value, name in [({"u": spread(a)}, None), (spread(a), None), (spread(a), "u")]:
        for given in (path, f"{path}/"):
            with refused(ValueError, f"suffix {suffix.lower()} .*Use the suffix"), capped():
                mb.save(given, value, name=name)
    assert os.listdir(folder) == []
    for fixture in ("v1.npy", "v1.h5"):
        by_rank_0(lambda fixture=fixture: shutil.copyfile(FIXTURES / fixture, path))
        same(mb.load(path), np.arange(24, dtype="f4").reshape(3, 8), 0)


@few_ranks
def test_a_full_disk_sets_errno_on_every_rank(folder, monkeypatch):
    full = shutil.disk_usage(folder)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    with pytest.raises(OSError, match="10 are free") as caught:
        mb.save(folder / "u.npy", spread(sample((4, 3))))
    assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, str(folder / "u.npy"))
    monkeypatch.undo()
    with pytest.raises(FileNotFoundError) as caught:
        mb.save(folder / "none" / "u.npy", spread(sample((4, 3))))
    assert caught.value.errno == errno.ENOENT


@few_ranks
@pytest.mark.parametrize(
    ("descr", "shape", "cause"),
    [
        ("|V0", (3,), "item size 0"),
        ("<U0", (3, 2), "item size 0"),
        ([], (), "item size 0"),
        (("<f8", (2,)), (3,), "subarray"),
        ("(2,2)f4", (), "subarray"),
        ("<f8", (True,), "damaged header"),
    ],
)
def test_npy_headers_that_describe_no_array(folder, descr, shape, cause):
    text = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode()
    start = npy.MAGIC + b"\1\0" + len(text).to_bytes(2, "little")
    by_rank_0(lambda: (folder / "u.npy").write_bytes(start + text + bytes(100)))
    for call in (mb.load, mb.shard):
        with refused(ValueError, cause):
            call(folder / "u.npy")


@every_backend
@pytest.mark.backends("cpu", "staged")
@few_ranks
@both_formats
@pytest.mark.parametrize(("shape", "axis"), [((500_000, 2), 1), ((3, 20_000, 7), 2)])
def test_a_fine_split_is_written_in_long_runs(folder, monkeypatch, suffix, shape, axis):
    a, path, write, boxes = sample(shape), folder / f"u{suffix}", raw.Writer.write, []

    def counting(self, offset, shape, box, block):
        boxes.append(box)
        write(self, offset, shape, box, block)

    monkeypatch.setattr(raw.Writer, "write", counting)
    mb.save(path, spread(a, mb.slab(shape, axis)))
    assert len(boxes) <= 4
    assert all(_geometry.is_contiguous(box, shape) for box in boxes)
    if world().size > 1:
        assert max(np.prod(_geometry.extent(box)) for box in boxes) * a.itemsize <= 2**20 * 1.01
    same(plain_load(path), a, 0)
    same(mb.load(path, mb.slab(shape, axis)), a, 0)


@pytest.mark.ranks(2, 3, 4)
@pytest.mark.parametrize("short_run", [8, 64, 400])
def test_drawn_layouts_on_both_sides_of_a_short_run(folder, monkeypatch, short_run):
    monkeypatch.setattr(raw, "SHORT_RUN", short_run)
    monkeypatch.setattr(raw, "tile_elements", lambda elements, itemsize: 60)
    rng, path = np.random.default_rng(short_run), folder / "u.npy"
    for seed in range(15):
        a = sample(draw_shape(rng, 2), "i8", seed)
        u = spread(a, draw_layout(rng, a.shape))
        if a.ndim > 3 and len(u.layout._partition.split - {0}):  # Ranks may then hold copies.
            a, u = a.sum(axis=0), u.sum(axis=0)
        mb.save(path, u)
        same(np.load(path), a)
        same(mb.load(path, draw_layout(rng, a.shape)), a)
        by_rank_0(lambda a=a: np.save(path, np.asfortranarray(a, ">i8")))
        same(mb.load(path, draw_layout(rng, a.shape)), a)
