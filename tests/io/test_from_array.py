"""Each rank's own part of another library's array, and regions of that or of a file."""

import h5py
import numpy as np
import pytest
import scipy.io
from support import draw_layout, draw_shape, refused, same, sample, spread, world

import mpibridge as mb
from mpibridge._io import raw

from .io_support import by_rank_0, edit, few_ranks, library

pytestmark = pytest.mark.ranks(3)
A = sample((7, 6, 5))
REGIONS = [None, np.s_[1], np.s_[..., ::-2], np.s_[5:0:-2, -1, 1::3], np.s_[:2, 4:4]]


class Simple:
    """A source that takes only slices without steps, and counts what it gives."""

    def __init__(self, a):
        self.a, self.shape, self.dtype, self.given = a, a.shape, a.dtype, 0

    def __getitem__(self, index):
        if any(part.step is not None for part in index):
            raise NotImplementedError
        self.given += self.a[index].size
        return self.a[index]


class IgnoresSteps(Simple):
    def __getitem__(self, index):
        return self.a[tuple(slice(part.start, part.stop) for part in index)]


def draw_region(rng, shape):
    def entry(n):
        if rng.integers(4) == 0:
            return int(rng.integers(-n, n))
        start, stop = (
            int(rng.integers(-n - 1, n + 2)) if rng.random() < 0.3 else None for _ in "ab"
        )
        return slice(start, stop, int(rng.choice([1, 1, -1, 2, -2, 3, -5])))

    entries, start = [entry(n) for n in shape], rng.integers(len(shape) + 1)
    entries[start : start + rng.integers(2)] = [...]
    return tuple(entries)


def check_regions(source, expected):
    for region in REGIONS:
        part = expected if region is None else expected[region]
        same(mb.from_array(source, mb.pencil(part.shape, (-1, 0)), region=region), part, 0)


@pytest.mark.ranks(1, 3, 4)
@pytest.mark.backends("cpu", "staged")
def test_drawn_regions_are_numpys(folder, monkeypatch, backend):
    monkeypatch.setattr(raw, "tile_elements", lambda elements, itemsize: 40)
    monkeypatch.setattr(raw, "SHORT_RUN", 32)
    monkeypatch.setattr("mpibridge._io.region._WIDE_GAP", 64)
    rng, npy, h5 = np.random.default_rng(world().size), folder / "a.npy", folder / "a.h5"
    for seed in range(14 if backend == "cpu" else 3):
        a = sample(draw_shape(rng), ["f8", "i2", "c8", "?"][seed % 4], seed)
        stored = np.array(a, a.dtype.newbyteorder("<>"[seed % 2]), order="CCF"[seed % 3])
        by_rank_0(lambda stored=stored: np.save(npy, stored))
        name = str(seed)
        edit(h5, lambda file, a=stored, name=name: file.create_dataset(name, data=a, chunks=True))
        region = draw_region(rng, a.shape)
        part = a[region]
        layout = draw_layout(rng, part.shape) if part.ndim else None
        for u in [
            *(
                mb.from_array(s(stored), layout, region=region)
                for s in (np.array, Simple, IgnoresSteps)
            ),
            mb.load(npy, layout, region=region),
            mb.load(h5, layout, name=name, region=region),
        ]:
            same(u, part, 0)
            assert not part.ndim or (u.layout == layout and u.local.flags.c_contiguous)


def test_a_rank_reads_its_own_part_into_its_own_memory():
    source = Simple(A)
    u = mb.from_array(source, device="cpu")
    assert (u.layout, source.given) == (mb.slab(A.shape), u.local.size)
    assert not np.shares_memory(u.local, A)
    source = Simple(np.zeros((60, 1000)))
    assert mb.from_array(source, region=np.s_[::-10]).local.size == source.given
    assert mb.from_array(A, region=(1, 2, -1)) == A[1, 2, -1]
    alone = world().Split(world().rank)
    assert mb.from_array(A, comm=alone).local.shape == A.shape


def test_load_reads_only_the_region(folder, monkeypatch):
    a, read, counts = sample((60, 100, 100)), raw._read_runs, []
    mb.save(folder / "a.npy", spread(a))
    monkeypatch.setattr(raw, "_read_runs", lambda *x: (counts.append(x[-1].size), read(*x)))
    u = mb.load(folder / "a.npy", region=np.s_[50::-10, 20:30])
    same(u, a[50::-10, 20:30], 0)
    assert sum(counts) == u.local.size


def test_a_fortran_record(folder):
    marker = np.array(A.nbytes, ">i4").tobytes()
    record = marker + A.astype(">f8").tobytes(order="F") + marker
    by_rank_0(lambda: (folder / "u.dat").write_bytes(record))
    check_regions(np.memmap(folder / "u.dat", ">f8", "r", offset=4, shape=A.shape, order="F"), A)


def test_h5py(folder):
    def build(file):
        file.create_dataset("u", data=A, dtype=">f8", chunks=(2, 3, 5), compression="gzip")
        file.create_dataset("packed", data=[1, 2]).attrs["scale_factor"] = 0.5
        layout = h5py.VirtualLayout((4,), "f8")
        layout[:] = h5py.VirtualSource("gone.h5", "a", (4,))
        file.create_virtual_dataset("virtual", layout)

    edit(folder / "u.h5", build)
    with h5py.File(folder / "u.h5") as file:
        check_regions(file["u"], A)
        same(mb.from_array(file["packed"]), np.array([1, 2]))
        with refused(FileNotFoundError, "gone.h5"):
            mb.from_array(file["virtual"])


@few_ranks
def test_scipys_netcdf(folder):
    def write():
        with scipy.io.netcdf_file(folder / "u.nc", "w") as file:
            for name, n in zip("abc", (None, *A.shape[1:]), strict=True):
                file.createDimension(name, n)
            file.createVariable("u", "f8", "abc")[:] = A
            packed = file.createVariable("packed", "i2", "abc")
            packed[:] = np.where(HOLE, -1, COUNTS)
            packed.scale_factor, packed.add_offset, packed._FillValue = 0.25, 3.0, np.int16(-1)

    by_rank_0(write)
    with scipy.io.netcdf_file(folder / "u.nc") as file:
        check_regions(file.variables["u"], A)
    with scipy.io.netcdf_file(folder / "u.nc", mmap=False, maskandscale=True) as file:
        check_regions(file.variables["packed"], UNPACKED)


def test_zarr(folder):
    zarr, path = library("zarr"), folder / "u.zarr"
    packing = {"scale_factor": 0.5}  # It means something to xarray, but not to zarr.
    by_rank_0(lambda: zarr.create_array(path, data=A, chunks=(2, 4, 5), attributes=packing))
    check_regions(zarr.open_array(path, mode="r"), A)
    by_rank_0(lambda: (path / "c/3/0/0").write_bytes(b"damaged"))  # Only the last rank's.
    with refused(RuntimeError, "decompression"):
        mb.from_array(zarr.open_array(path, mode="r"))


COUNTS = np.arange(A.size, dtype="i2").reshape(A.shape)
HOLE = np.equal(COUNTS, A.size - 2)
UNPACKED = np.where(HOLE, np.nan, COUNTS * 0.25 + 3)


@pytest.fixture
def netcdf(folder):
    def write():
        with library("netCDF4").Dataset(path, "w") as file:
            for name, n in zip("abc", A.shape, strict=True):
                file.createDimension(name, n)
            file.createVariable("u", "f8", tuple("abc"), zlib=True)[:] = A
            for name in ("packed", "counts"):
                variable = file.createVariable(name, "i2", tuple("abc"), fill_value=-1)
                variable[:] = np.ma.array(COUNTS, mask=HOLE)
            file["packed"].setncatts({"scale_factor": 0.25, "add_offset": 3.0})

    path = folder / "u.nc"
    library("netCDF4")
    by_rank_0(write)
    return path


def test_netcdf4(netcdf):
    with library("netCDF4").Dataset(netcdf) as file:
        check_regions(file["u"], A)
        same(mb.from_array(file["packed"]), UNPACKED, 0)
        # Two ranks read nothing, and still get the dtype of the unpacked values.
        same(mb.from_array(file["packed"], region=np.s_[-1:]), UNPACKED[-1:], 0)
        same(mb.from_array(file["packed"], region=np.s_[2:2]), UNPACKED[2:2], 0)
        same(mb.from_array(file["counts"], region=np.s_[:-1]), COUNTS[:-1])
        with refused(ValueError, "masked values.*int16.*set_auto_mask"):
            mb.from_array(file["counts"])
        file["counts"].set_auto_mask(False)
        same(mb.from_array(file["counts"]), np.where(HOLE, -1, COUNTS))


def test_xarray_stays_lazy(netcdf, monkeypatch):
    xarray, counts = library("xarray"), []
    backend = xarray.backends.netCDF4_.NetCDF4ArrayWrapper
    get = backend._getitem

    def counting(self, key):
        counts.append((values := get(self, key)).size)
        return values

    monkeypatch.setattr(backend, "_getitem", counting)
    with xarray.open_dataset(netcdf) as dataset:
        u = mb.from_array(dataset["packed"], region=np.s_[:, ::-2])
        same(u, UNPACKED[:, ::-2], 0)
        assert sum(counts) == u.local.size
        check_regions(dataset["u"].transpose("c", "a", "b"), A.transpose(2, 0, 1))


def test_what_is_refused(folder):
    class Unreadable(Simple):
        def __getitem__(self, index):
            if rank == 1:
                raise OSError(5, "bad sector")
            return self.a[index]

    class Fickle(Simple):
        def __getitem__(self, index):
            return self.a[index].astype("f4" if rank else "f8")

    class Whole(Simple):
        def __getitem__(self, index):
            return self.a

    rank, path = world().rank, folder / "a.h5"
    mb.save(path, {"a": spread(A), "t": 1.0})
    for kind, match, options in [
        (IndexError, "out of bounds", {"region": 7}),
        (IndexError, "too many", {"region": (0, 0, 0, 0)}),
        (IndexError, "single ellipsis", {"region": (..., ...)}),
        (TypeError, "only integers, slices", {"region": [0, 1]}),
        (TypeError, "only integers, slices", {"region": (None, True)}),
        (TypeError, "slice indices", {"region": np.s_[:1.5]}),
        (ValueError, "cannot be zero", {"region": np.s_[::0]}),
        (ValueError, "region differs", {"region": rank}),
        (ValueError, r"region of .* \(6, 5\), but", {"region": 0, "layout": mb.slab(A.shape)}),
        (ValueError, r"shape \(\), but", {"region": (0, 0, 0), "layout": mb.slab(1)}),
    ]:
        with refused(kind, match):
            mb.from_array(A, **options)
        with refused(kind, match):
            mb.load(path, name="a", **options)
    with refused(ValueError, "no array"):
        mb.load(path, name="t", region=0)
    for kind, other in [(IsADirectoryError, folder), (ValueError, __file__)]:
        with refused(kind, "pass it to mpibridge.from_array"):
            mb.load(other)
    for kind, match, source in [
        (TypeError, "which a list lacks", [1, 2]),
        (TypeError, "which a NoneType lacks", None if rank else A),
        (TypeError, "DistArray already", spread(A)),
        (TypeError, "dtype object", np.array([None])),
        (ValueError, "of source differs", A[rank:]),
        (OSError, "bad sector", Unreadable(A)),
        (ValueError, "float32 and float64", Fickle(A)),
        (ValueError, "as NumPy's does", Whole(A)),
    ]:
        with refused(kind, match):
            mb.from_array(source)
