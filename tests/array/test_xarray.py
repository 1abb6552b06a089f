"""xarray around a DistArray does what it does around a NumPy array, or refuses."""

import numpy as np
import pytest
from support import refused, same, sample, spread

pytestmark = [pytest.mark.sweep, pytest.mark.ranks(3)]

RIGHT = """
d + d; d * d.x; np.sin(d); d - d.mean("x"); d.isel(x=slice(1, None)) - d.isel(x=slice(None, -1))
d.mean(); d.sum("x"); d.max("z"); d.std("x"); d.var(("y", "z")); d.count("x"); d.median("y")
d.quantile(0.3, "x"); d.argmax("x"); d.cumsum("x"); (d > 0).any("x"); d.to_dataset().mean("y").u
d.isel(x=2); d.isel(x=[3, 1]); d.sel(x=slice(0.5, 2)); d.sortby("x", ascending=False)
d.reindex(x=[0, 7.0]); d.where(d > 0); d.fillna(0); d.clip(0, 1); d.astype("f4")
d.diff("x"); d.shift(x=1); d.roll(x=2); d.pad(x=1); d.differentiate("x"); d.integrate("z")
d.transpose("z", "x", "y"); d.stack(p=("y", "z")); d.expand_dims("t"); xr.concat([d, d], "x")
xr.dot(d, d, dim="y"); d.weighted(d.z).mean("z"); d.coarsen(x=2).mean(); d.groupby(d.x > 1).mean()
"""
REFUSED = """
d.rolling(x=3).mean(); d.interp(x=[0.25]); d.polyfit("z", 1); d.idxmax("y"); d.dropna("x"); d.values
"""


def lines(text):
    return text.strip().replace("; ", "\n").splitlines()


@pytest.fixture
def evaluate():
    xr = pytest.importorskip("xarray", reason="NOT RUN: it needs the extra `readers`")
    coordinates = {"x": np.arange(6) / 2, "y": np.arange(5), "z": np.arange(4.0) ** 2}
    return lambda line, data: eval(
        line, {"d": xr.DataArray(data, coordinates, name="u"), "np": np, "xr": xr}
    )


def test_operations_give_what_they_give_on_numpy(evaluate):
    a = sample((6, 5, 4))
    a[1, 2, 3] = np.nan
    for line in lines(RIGHT):
        got, expected = evaluate(line, spread(a)), evaluate(line, a)
        assert got.dims == expected.dims and got.coords.equals(expected.coords), line
        same(got.data, expected.data)


def test_the_others_are_refused(evaluate):
    for line in lines(REFUSED):
        with refused(TypeError, "gather"):
            evaluate(line, spread(sample((6, 5, 4))))
