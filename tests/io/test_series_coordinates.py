"""A series keeps the points that it was given."""

import shutil

import h5py
import numpy as np
import pytest
from support import capped, refused, same, spread, world

import mpibridge as mb

from .io_support import FIXTURES, by_rank_0, few_ranks

pytestmark = few_ranks
X, CELLS, FACES = [0, 1, 4, 9], np.array([0.5, 2.0]), np.array([0.0, 1.0, 3.0])
A = np.arange(12.0).reshape(4, 3)


@pytest.mark.backends("cpu", "staged")
def test_points_are_copied_from_any_array(folder, backend):
    x, faces = mb.coordinates(mb.slab(A.shape, 1), 2.0, dtype="f4")[0], FACES.copy()
    series = mb.Series(folder, coordinates=[x, [spread(CELLS), faces]])
    x += 1
    faces += 1
    series.append(0, {"v": spread(np.stack([A, -A]), mb.slab(A.shape).stacked(2))})
    with h5py.File(folder / "snapshot-000000.h5") as file:
        for name, points in {"x": np.arange(4) / 2, "y": CELLS, "y_3": FACES}.items():
            same(file[name][()], points, 0)


def test_a_series_of_format_2_opens(folder):
    by_rank_0(lambda: shutil.copytree(FIXTURES / "v2-series", folder / "run"))
    for time, coordinates in enumerate([None, (X, [FACES, CELLS])], start=1):
        series = mb.Series(folder / "run", coordinates=coordinates)
        same(series.load(0, "v"), A, 0)
        series.append(time, {"p": spread(A[:, :2])})
        with h5py.File(folder / f"run/snapshot-{time:06}.h5") as file:
            same(file["p"].dims[0]["y"][()], CELLS, 0)
    series.truncate(0)
    for path in (FIXTURES / "v2-series").iterdir():
        assert (folder / "run" / path.name).read_bytes() == path.read_bytes()


def test_what_is_refused(folder):
    series, (x, y) = mb.Series(folder, coordinates=(X, FACES)), mb.coordinates(mb.slab((3, 3)))
    series.append(0, {"u": spread(A)})
    with refused(ValueError, r"'p' has 2 points along y, but coordinates has \[3\]"), capped():
        series.append(1, {"p": spread(A[:, :2])})
    cases = [
        (TypeError, r"such as \(x,\)", FACES),
        (TypeError, "1 to 3 axes", (X,) * 4),
        (TypeError, "real numbers", (X, 1j * FACES)),
        (TypeError, "mask", (X, np.ma.masked_equal(FACES, 1))),
        (ValueError, "along that axis alone", X[:3]),
        (ValueError, "along that axis alone", (X, [])),
        (ValueError, "along that axis alone", (A, FACES)),
        (ValueError, "along that axis alone", (y, x)),
        (ValueError, "finite", (X, [0, 1, np.nan])),
        (ValueError, "two arrays of one length", (X, [FACES, FACES + 1])),
        (ValueError, "those of the snapshots", (X, [0, 1, 3.5])),
        (ValueError, "those of the snapshots", (X, [FACES, CELLS])),
    ]
    if world().size > 1:
        cases.append((ValueError, "coordinates differs between", (X, FACES + world().rank)))
    for kind, match, coordinates in cases:
        with refused(kind, match), capped():
            mb.Series(folder, coordinates=coordinates)
    for match, coordinates in [("Give only one", (X, FACES)), ("Omit it", None)]:
        with refused(ValueError, match), capped():
            mb.Series(folder, lengths=1, coordinates=coordinates)
    assert mb.Series(folder).times == [0]
