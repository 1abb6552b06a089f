import cox
import mds
import nmf
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import ROOT, every_backend, host, output_of, same

pytestmark = pytest.mark.sweep

on_ranks = pytest.mark.ranks(1, 4)


@every_backend
@on_ranks
def test_nmf():
    given = nmf.problem(9, 7, 3)
    x, w, h = (u.gather(None) for u in given)
    for _ in range(5):
        w *= x @ h.T / (w @ h @ h.T)
        h *= w.T @ x / (w.T @ w @ h)
    for got, expected in zip(nmf.factorise(*given, 5), (w, h), strict=True):
        same(got, expected, 1e-12)


@every_backend
@on_ranks
def test_mds():
    given = mds.problem(7)
    target, points = (u.gather(None) for u in given)
    for _ in range(5):
        guttman = -target / (cdist(points, points) + np.eye(7))
        points = (guttman - np.diag(guttman.sum(axis=1))) @ points / 7
    same(mds.embed(*given, 5), points, 1e-12)


@every_backend
@on_ranks
def test_cox():
    u, died = cox.problem(12, 6)
    x, beta = u.gather(None), np.zeros(6)
    rate = 1 / (2 * np.linalg.norm(x, 2) ** 2)
    for _ in range(5):
        events = np.flatnonzero(host(died))
        means = [np.average(x[: i + 1], 0, np.exp(x[: i + 1] @ beta)) for i in events]
        beta += rate * (x[events] - means).sum(axis=0)
        beta = np.sign(beta) * np.maximum(abs(beta) - 3 * rate, 0)
    assert 0 < np.count_nonzero(beta) < 6
    same(cox.fit(u, died, 3, 5), beta, 1e-9)


@pytest.mark.parametrize(
    ("name", "said"), [("nmf", "error 0.0"), ("mds", "error 0.0"), ("cox", "[0 1 2]")]
)
def test_the_scripts_find_what_was_put_in(name, said):
    assert said in output_of(2, ROOT / "scripts" / "examples" / f"{name}.py")
