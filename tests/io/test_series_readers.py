"""What xarray and VTK make of a series."""

import numpy as np
import pytest
from support import host, same, sample, spread

import mpibridge as mb

from .io_support import by_rank_0, few_ranks, library

pytestmark = pytest.mark.ranks(3)
SHAPE, LENGTHS = (6, 5, 4), (1.0, 20.0, 300.0)
NAMES = ["a<b&c", "a:b", "my 100%b", "θ", "a/b", "a_b", "x", "field_x", "time", " ", "e\u0301"]


def formula(x, y=0, z=0):
    return 7 * x + y**2 - z / 3 + x * y


def field(ndim=3, shape=SHAPE):
    layout = mb.slab(shape[:ndim]) if ndim == 1 else mb.pencil(shape[:ndim])
    return formula(*mb.coordinates(layout, LENGTHS[:ndim]))


def stack(u, *lengths):
    """Component i, counted in C order, is i + 1 times `u`."""
    factors = np.arange(1, np.prod(lengths) + 1).reshape(*lengths, *[1] * u.ndim)
    return spread(factors * u.gather(None), u.layout.stacked(*lengths))


def grids(folder, time, stride=1):
    """For each of VTK's grids: its dimensions, `formula` at its points, and its arrays."""
    reader = library("vtkmodules.vtkIOXdmf2").vtkXdmfReader()
    to_numpy = library("vtkmodules.util.numpy_support").vtk_to_numpy
    reader.SetFileName(str(folder / "series.xdmf"))
    reader.SetStride(stride, stride, stride)
    reader.UpdateTimeStep(time)
    blocks = [output := reader.GetOutputDataObject(0)]
    if output.IsA("vtkMultiBlockDataSet"):
        blocks = map(output.GetBlock, range(output.GetNumberOfBlocks()))
    for grid in blocks:
        points, data = map(grid.GetPoint, range(grid.GetNumberOfPoints())), grid.GetPointData()
        arrays = map(data.GetArray, range(data.GetNumberOfArrays()))
        values = {array.GetName(): to_numpy(array).copy() for array in arrays}
        yield grid.GetDimensions(), formula(*np.transpose(list(points))), values


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_vtk_has_each_value_at_its_point(folder, ndim):
    u, series = field(ndim), mb.Series(folder / "run", lengths=LENGTHS[:ndim])
    fields = {"v": stack(u, 3), "flat": stack(u, 2), "t": stack(u, 3, 3), "five": stack(u, 5)}
    fields |= {"c": u * (1 + 2j), "c_real": -u, "cv": stack(u, 3) * 1j, **dict.fromkeys(NAMES, u)}
    factors = {"v": [1, 2, 3], "flat": [1, 2, 0], "t": range(1, 10), "c_real": -1}
    factors |= {"c_real_": 1, "c_imag": 2, "cv_real": [0, 0, 0], "cv_imag": [1, 2, 3]}
    factors |= {f"five_{i}": i + 1 for i in range(5)} | dict.fromkeys(NAMES, 1)
    series.append(1e-9, {"u": 0 * u})
    series.append(2e-9, fields)
    by_rank_0(lambda: (folder / "run").rename(folder / "a: ü%20 #"))
    for stride in (1, 2):
        ((dimensions, expected, arrays),) = grids(folder / "a: ü%20 #", 2e-9, stride)
        assert stride > 1 or dimensions == (*SHAPE[:ndim], 1, 1)[:3]
        assert set(arrays) == set(factors)
        for name, factor in factors.items():
            same(arrays[name], np.multiply.outer(expected, factor))


def test_vtk_and_shapes_that_differ(folder):
    series, steps = mb.Series(folder, lengths=LENGTHS), [[SHAPE], [(8, 3, 5)], [SHAPE, (3, 7, 2)]]
    for time, shapes in enumerate(steps):
        series.append(time, {"line": field(1), **{str(s): field(3, s) for s in shapes}})
    for time, shapes in enumerate(steps):
        for shape, (dimensions, expected, arrays) in zip(shapes, grids(folder, time), strict=True):
            assert (dimensions, list(arrays)) == (shape, [str(shape)])
            same(arrays[str(shape)], expected)


def test_both_read_every_dtype(folder):
    arrays = {
        t: sample((4, 2), t) for t in ["bool", "f2", "f4", *(k + n for k in "iu" for n in "1248")]
    }
    for a in list(arrays.values())[3:]:
        a[0] = np.iinfo(a.dtype).min, np.iinfo(a.dtype).max
    mb.Series(folder).append(0, {name: spread(a) for name, a in arrays.items()})
    ((_, expected, shown),) = grids(folder, 0)
    same(expected, formula(*np.indices((4, 2), float)).T.ravel())
    with library("xarray").open_dataset(folder / "snapshot-000000.h5") as dataset:
        for name, a in arrays.items():
            np.testing.assert_array_equal(shown[name], a.T.ravel())
            same(dataset[name].transpose("x", "y").values, a.astype("f4") if name == "f2" else a, 0)


def test_xarray(folder):
    xarray, u, series = library("xarray"), field(), mb.Series(folder, lengths=LENGTHS)
    attrs = {"nu": 0.5, "step": 2**40, "note": "größe", "on": True, "k": [1, 2], "of": ["a", "b"]}
    others = {"v": stack(u, 3), "c": 1j * u, "coarse": field(3, (3, 5, 2)), "line": field(1)}
    for time in (0.5, 1.0):
        series.append(time, {"u": time * u, **others, **dict.fromkeys(NAMES, u)}, attrs)
    paths = sorted(folder.glob("*.h5"))
    run = xarray.concat([xarray.load_dataset(path) for path in paths], "time", data_vars="all")
    assert (list(run.time.values), run.u.dims) == (series.times, ("time", "z", "y", "x"))
    np.testing.assert_equal({key: run.attrs[key] for key in attrs}, attrs)
    xarray.testing.assert_allclose(
        run.u, (run.time * formula(run.x, run.y, run.z)).transpose(*run.u.dims)
    )
    x = mb.coordinates(u.layout, LENGTHS)[0]
    same(run.x.values[u.layout.slices[0]], host(x.local).ravel(), 0)
    last = run.isel(time=-1)
    same(last.coarse.values.T, formula(last.x_3, last.y, last.z_2).values)
    same(last.v.isel(component=1).values, 2 * last.u.values)
    assert last.line.dims == ("axis0",)
    named = {v.attrs.get("long_name", key): v for key, v in last.data_vars.items()}
    assert all(np.array_equal(named[name], last.u) for name in NAMES)
    assert {"a<b&c", "a:b", "my 100%b", "θ", "field_x"} <= set(last.data_vars)
    with xarray.open_dataset(paths[1], auto_complex=True) as dataset:
        same(dataset.c.values, 1j * last.u.values, 0)


def test_components_are_told_from_the_layout_if_there_are_no_lengths(folder):
    u = field(2)
    fields = {"v": stack(u, 2), "turned": spread(u.gather(None), mb.slab(u.shape, 1))}
    mb.Series(folder).append(
        0, {"masses": mb.ones(mb.slab(30)), **fields, "many": stack(field(), 4)}
    )
    with library("xarray").open_dataset(folder / "snapshot-000000.h5") as dataset:
        assert (dataset.v.dims, dataset.turned.dims) == (("y", "x", "component_2"), ("y", "x"))
        assert (dataset.many.dims, dataset.masses.dims) == (("z", "y", "x", "component"), ("x_30",))
        same(dataset.x.values, np.arange(6))


@few_ranks
def test_both_have_the_given_coordinates(folder):
    plan = mb.fft.Plan(mb.pencil(SHAPE), kinds=["dct1", "fft", "fft"], lengths=LENGTHS)
    x, _, z = plan.coordinates()
    faces = np.tanh(np.linspace(-2, 2, 6))
    cells = (faces[1:] + faces[:-1]) / 2
    mb.Series(folder, coordinates=(x, [cells, faces], z)).append(0, {"p": mb.zeros(plan.layout)})
    x, z = np.linspace(0, 1, 6), np.arange(4) * 75.0
    fields = {"v": formula(*np.ix_(x, faces, z)), "p": formula(*np.ix_(x, cells, z))}
    mb.Series(folder).append(1, {name: spread(a) for name, a in fields.items()})
    for name, (_, expected, arrays) in zip(fields, grids(folder, 1), strict=True):
        same(arrays[name], expected)
    with library("xarray").open_dataset(folder / "snapshot-000001.h5") as dataset:
        assert (dataset.p.dims, dataset.v.dims) == (("z", "y", "x"), ("z", "y_6", "x"))
        for name, points in {"x": x, "y": cells, "y_6": faces, "z": z}.items():
            same(dataset[name].values, points)
