"""HDF5 files that other programs made: links, attributes, scales, virtual datasets and filters."""

import os

import h5py
import numpy as np
import pytest
from support import capped, refused, same, sample, spread

import mpibridge as mb

from .io_support import by_rank_0, edit, few_ranks, other_process

pytestmark = few_ranks
A = sample((6, 4))


def test_links_never_lead_a_save_into_other_data(folder):
    path, other = folder / "run.h5", folder / "other.h5"
    edit(other, lambda file: file.create_dataset("group/u", data=A), libver="latest")
    links = {
        "fields": h5py.ExternalLink("other.h5", "/group"),
        "itself": h5py.ExternalLink("run.h5", "/"),
        "gone": h5py.ExternalLink("gone.h5", "/"),
        "far": h5py.ExternalLink("other.h5", "/group/u"),
        "soft": h5py.SoftLink("/fields"),
        "near": h5py.SoftLink("/keep"),
        "here": h5py.SoftLink("/local"),
    }
    edit(path, lambda file: file.update({"keep": A, "local/x": 1, **links}))
    edit(path, lambda file: file.update(twin=file["keep"]))
    before = path.read_bytes(), other.read_bytes()
    for name in ("fields/u", "/fields//new/v", "soft/u", "itself/keep", "gone/u"):
        with refused(ValueError, "link to another file"):
            mb.save(path, spread(-A), name=name)
    assert (path.read_bytes(), other.read_bytes()) == before
    same(mb.load(path, name="fields/u"), A, 0)
    for name in ("far", "near", "twin", "here/u", "gone"):
        mb.save(path, spread(-A), name=name)
        same(mb.load(path, name=name), -A, 0)
    same(mb.load(path, name="keep"), A, 0)
    assert other.read_bytes() == before[1]


def described(file, **options):
    u, x = (file.create_dataset(n, data=a, **options) for n, a in [("u", A), ("x", A[:, 0])])
    x.make_scale("across")
    u.dims[0].attach_scale(x)
    u.dims[1].label = "down"
    u.attrs.update(units="m/s", code=np.bytes_(b"abc"), range=np.float32([0, 1]), grid=x.ref)
    u.attrs.update(nothing=h5py.Empty("f4"), words=["a", "b"])


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}, {"dtype": ">f4"}])
def test_a_replaced_dataset_keeps_its_attributes_and_scales(folder, options):
    path = folder / "run.h5"
    edit(path, lambda file: described(file, **options), userblock_size=512)
    mb.save(path, spread(-A[:, 0]), name="x")
    mb.save(path, spread(-A), name="u")
    with h5py.File(path) as file:
        u = file["u"]
        same(u[()], -A, 0)
        same(u.dims[0]["across"][()], -A[:, 0], 0)
        assert [file[user] for user, _ in file["x"].attrs["REFERENCE_LIST"]] == [u]
        assert (u.dims[1].label, u.attrs["units"], u.attrs["code"]) == ("down", "m/s", b"abc")
        assert (list(u.attrs["words"]), u.attrs["nothing"]) == (["a", "b"], h5py.Empty("f4"))
        assert file[u.attrs["grid"]] == file["x"]
        same(u.attrs["range"], np.float32([0, 1]))


@pytest.mark.parametrize(
    ("name", "shape", "is_tied"),
    [("u", (6, 9), True), ("u", (5, 4), False), ("u", (6,), False), ("x", (4,), False)],
)
def test_another_shape_keeps_what_still_holds(folder, name, shape, is_tied):
    path, a = folder / "run.h5", sample(shape)
    edit(path, described)
    mb.save(path, spread(a), name=name)
    same(mb.load(path, name=name), a, 0)
    with h5py.File(path) as file:
        u, x = file["u"], file["x"]
        assert (u.attrs["units"], x.is_scale) == ("m/s", True)
        assert [dim.label for dim in u.dims] == (["", "down"] if u.ndim == 2 else [""])
        assert len(u.dims[0]) == len(x.attrs.get("REFERENCE_LIST", ())) == is_tied


def virtual(file, name, *sources):
    layout = h5py.VirtualLayout((len(sources), *A.shape), A.dtype)
    for i, source in enumerate(sources):
        layout[i] = h5py.VirtualSource(*source, shape=A.shape)
    file.create_virtual_dataset(name, layout)


def test_a_virtual_dataset_needs_all_its_sources(folder):
    path, part = folder / "all.h5", folder / "part.h5"
    edit(part, lambda file: file.update(a=A))

    def build(file):
        file["own"] = -A
        virtual(file, "good", ("part.h5", "a"), (".", "own"), (str(folder / "moved/part.h5"), "a"))
        virtual(file, "misnamed", ("part.h5", "b"))
        outer = h5py.VirtualLayout(file["good"].shape, A.dtype)
        outer[:] = h5py.VirtualSource(file["good"])
        file.create_virtual_dataset("outer", outer)

    edit(path, build)
    for name in ("good", "outer"):
        same(mb.load(path, name=name), np.stack([A, -A, A]), 0)
    with refused(OSError, "'b', missing in .*part.h5"):
        mb.load(path, name="misnamed")
    by_rank_0(lambda: part.write_bytes(part.read_bytes()[:-50]))
    with refused(OSError, "part.h5.*cut off"):
        mb.load(path, name="good")
    by_rank_0(part.unlink)
    for name in ("good", "outer"):
        with refused(FileNotFoundError, "source file part.h5, which is missing"):
            mb.load(path, name=name)


def test_a_virtual_dataset_whose_source_has_shrunk_or_may_grow(folder):
    path, part = folder / "all.h5", folder / "part.h5"
    edit(part, lambda file: file.create_dataset("a", data=A[:3], maxshape=(None, 4)))
    before = part.read_bytes()

    def build(file):
        source = h5py.VirtualSource("part.h5", "a", A.shape, maxshape=(None, 4))
        for name, rows in [("fits", 3), ("past", 5), ("growing", h5py.h5s.UNLIMITED)]:
            layout = h5py.VirtualLayout((min(rows, 6), 4), A.dtype, maxshape=(None, 4))
            layout[:rows] = source[:rows]
            file.create_virtual_dataset(name, layout)

    edit(path, build)
    with refused(OSError, r"needs more of its source 'a'.*\(3, 4\)"):
        mb.load(path, name="past")
    for name in ("fits", "growing"):
        same(mb.load(path, name=name), A[:3], 0)
        mb.save(path, spread(-A[:3]), name=name)
        same(mb.load(path, name=name), -A[:3], 0)
    assert part.read_bytes() == before


def test_netcdfs_attributes_mean_nothing_in_plain_hdf5(folder):
    path = folder / "universe.h5"
    mb.save(path, spread(A), name="v")
    edit(path, lambda file: file["v"].attrs.update(scale_factor=0.5, valid_min=0))
    same(mb.load(path), A, 0)
    mb.save(path, spread(A.astype("f4")), name="v")
    with h5py.File(path) as file:
        assert file["v"].attrs["scale_factor"] == 0.5


@pytest.mark.parametrize("chunks", [None, (2,)])
def test_elements_that_are_arrays(folder, chunks):
    def build(file):
        file.create_dataset("u", (5,), (">f8", (3, 2)), chunks=chunks)[...] = a

    path, a = folder / "u.h5", sample((5, 3, 2))
    edit(path, build)
    same(mb.shard([path]).load(), a, 0)
    with h5py.File(path) as file:
        for region in (None, np.s_[::-2, 1:, 1], np.s_[3, ::2], np.s_[1:1]):
            part = a[region or ...]
            same(mb.load(path, mb.slab(part.shape, 1), region=region), part, 0)
            same(mb.from_array(file["u"], mb.slab(part.shape, 1), region=region), part, 0)


def test_external_storage_has_to_be_whole(folder):
    path, first, second = (folder / name for name in ("u.h5", "first.raw", "second.raw"))

    def build(file):
        parts = [(first, 8, 64), (second, 0, 1000), (folder / "unused", 0, h5py.h5f.UNLIMITED)]
        file.create_dataset("u", data=A, external=parts)
        virtual(file, "outer", (".", "u"))

    def from_array(path, name):
        with h5py.File(path) as file:
            return mb.from_array(file[name])

    edit(path, build)
    same(mb.load(path, name="u"), A, 0)
    for change, cause in [
        (lambda: os.truncate(second, A.nbytes - 65), "second.raw is cut off"),
        (first.unlink, "first.raw, which is missing"),
    ]:
        by_rank_0(change)
        for name in ("u", "outer"):
            for call in (mb.load, mb.shard, from_array):
                with refused(OSError, cause), capped():
                    call(path, name=name)


def test_links_without_bound_are_refused(folder):
    def chain(file, name, levels, links):
        group = file.create_group(name)
        for _ in range(levels):
            group.attrs["mpibridge_type"] = "dict"
            inner = group.create_group("a")
            group.update(dict.fromkeys(links, inner))
            group = inner
        group["leaf"] = 1
        return group

    def build(file):
        inner = chain(file, "hard", 1, "")
        inner["again"] = file["hard"]
        chain(file, "soft", 1, "")["again"] = h5py.SoftLink("/soft")
        chain(file, "far", 1, "")["again"] = h5py.ExternalLink("u.h5", "/far")
        chain(file, "doubling", 40, "b")
        chain(file, "deep", 100, "")
        chain(file, "shared", 2, "b")
        file["knot"] = h5py.SoftLink("/knot")

    edit(path := folder / "u.h5", build)
    for name, cause in [
        *((name, "contains itself") for name in ("hard", "soft", "far")),
        ("doubling", "again over 10,000 times"),
        ("deep", "over 64 levels"),
        ("knot", "lead nowhere"),
        (None, "needs name="),
    ]:
        with refused(ValueError, cause), capped(seconds=5):
            mb.load(path, name=name)
    assert mb.load(path, name="shared") == {a: {b: {"leaf": 1} for b in "ab"} for a in "ab"}
    edit(folder / "deep.h5", lambda file: file.create_dataset("a/" * 2000 + "u", data=A))
    with refused(ValueError, "over 64 levels"), capped(seconds=5):
        mb.load(folder / "deep.h5")


@pytest.mark.parametrize(
    ("levels", "cause"), [(40, "again over 10,000 times"), (70, "over 64 levels"), (0, "its own")]
)
def test_virtual_sources_without_bound_are_refused(folder, levels, cause):
    def build(file):
        file["0a"] = file["0b"] = A
        for level in range(levels + 1):
            layout = h5py.VirtualLayout(A.shape, A.dtype)
            for link in "ab":
                layout[:] = h5py.VirtualSource(".", f"{level}{link}" if levels else "top", A.shape)
            name = "top" if level == levels else f"{level + 1}a"
            file[f"{level + 1}b"] = file.create_virtual_dataset(name, layout)

    edit(folder / "u.h5", build)
    with refused(ValueError, cause), capped(seconds=5):
        mb.load(folder / "u.h5", name="top")


def test_a_missing_filter_is_named(folder):
    def build(file):
        options = {"chunks": (2, 4), "compression": 32123, "allow_unknown_filter": True}
        file.create_dataset("u", A.shape, A.dtype, **options).id.write_direct_chunk((4, 0), b"abc")

    edit(folder / "u.h5", build)
    with refused(OSError, "lacks its compression filter 32123.*hdf5plugin"):
        mb.load(folder / "u.h5")


@pytest.mark.parametrize("swmr", [False, True])
def test_a_file_that_is_open_for_writing(folder, swmr):
    path = folder / "u.h5"
    edit(path, lambda file: file.update(u=A), libver="latest")
    code = f"""import h5py, sys
with h5py.File(sys.argv[1], "r+", libver="latest") as file:
    if {swmr}:
        file.swmr_mode = True
    print(flush=True)
    input()"""
    with other_process(code, path):
        for call in (lambda: mb.load(path), lambda: mb.save(path, spread(A), name="v")):
            with refused(OSError, "open for writing"):
                call()
    same(mb.load(path), A, 0)
    assert os.listdir(folder) == [path.name]
