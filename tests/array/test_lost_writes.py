"""A write that NumPy would carry through to the array either arrives or is loud."""

import contextlib
import gc
import warnings

import numpy as np
import pytest
from support import draw_layout, every_backend, everyones, run, same, sample, spread

import mpibridge as mb

on_ranks = pytest.mark.ranks(1, 2, 3)
pytestmark = pytest.mark.backends("cpu", "staged")


@contextlib.contextmanager
def recording():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", mb.UsageWarning)
        yield caught
        gc.collect(0)


def warnings_of(program):
    """The lines of `program` that our warnings cite on any rank, and its array `u`."""
    u, names = mb.zeros(mb.slab((8, 8))), {"np": np, "mb": mb}
    names["u"] = u
    with recording() as caught:
        exec(compile(program, "program", "exec"), names)
        names.clear()
    assert all("u[index] = values" in str(w.message) and w.filename == "program" for w in caught)
    return sorted({line for lines in everyones([w.lineno for w in caught]) for line in lines}), u


@every_backend
@on_ranks
def test_a_changed_copy_is_reported_with_the_line_that_made_it():
    for program in [
        "v = u[1:-1]\nv += 1",
        "u[0][0] = 1",
        "u[0].fill(1)",
        "np.add(u[5:], 1, out=u[5:])",
        "v = u[::-1]\nv.T.real[2] = 1",
        "v = u[2:]\nv.local[...] = 1",
        "v = u[2:]\nv[v == 0] = 1",
        "row = u[3][1:]\nrow += 1",
        "v = u[1:][1:]\nv += 1",
        "v = u[:, 1:][2:]\nv += 1",
        "v = u[4:]\nmb.ones(v.layout).redistribute(v.layout, out=v)",
        "v = u[4:]\nnp.fill_diagonal(v, 1)",
        "v = u[1:]\nv += 1\nu[:-1] = 0 * v",
        "v = u[1:]\nu[1:] = v\nv += 1",
        "v = u[1:]\nu[...] = 0\nv += 1",
        "v = u[1:-1]\nv += 1\nu[...] = 2 * u",
        "v = u[1:-1]\nv += 1\nu[...] = np.where(True, u, 1)",
        "v = u[1:-1]\nv += 1\nu[...] = u.cumsum(0)",
        "v = u[1:-1]\nv += 1\nu[...] = mb.fft.irfftn(mb.fft.rfftn(u))",
        "v = u[1:-1]\nv += 1\nu[1:-1] *= 2",
        "row = u[0]\nrow += 1\nu[0] = 2 * u[0]",
        "row = u[0]\nrow += 1\nu[...] = 2 * u",
        "v = u[:, 0][1:]\nv += 1\nu[1:, 1] = 0 * v",
    ]:
        lines, u = warnings_of(program)
        assert lines == [1], program
        same(u, np.zeros((8, 8)))


@every_backend
@on_ranks
def test_right_code_is_silent():
    for program in [
        "u[1:-1] += 1",
        "u[0] += 1",
        "v = u[1:-1].copy()\nv += 1\nrow = u[0].copy()\nrow += 1",
        "v = u[1:-1]\nv += 1\nu[1:-1] = 2 * v",
        "row = u[2]\nrow[0] = 1\nu[...] = row",
        "v = (u + 1)[1:]\nv += 1\nrow = (u + 1)[0]\nrow += 1",
        "w = u + 1\nw = w[1:]\nw += 1",
        "v = u[:, 1:]\nv += 1\nu[:, 0][1:] -= 1",
        "total = u[1:].local.sum() + u[0].sum()\nchosen = u[u == 0]\nchosen += 1",
        "d = np.diag(u)\nd += 1",
        "row = u[0]\nrow += 1 + u.mean() + u[0]\nu[0] = 2 * row + u[1]",
        "v = u[1:]\nv += 1\nlargest = u.max()\nu[1:] = v",
        "v = u[:, 0][1:-1]\nv += 1\nu[1:-1, 0] = v",
        "v = u[1:-1, 2]\nv += 1\nu[:, 2][1:-1] = 2 * v",
        "v = u[1:-1]\nv += 1\nu.T[:, 1:-1] = v.T",
        "v = u[1:]\nfor _ in range(3):\n    v += 1\n    u[1:] = 1 * v\n    w = u * 2",
    ]:
        lines, u = warnings_of(program)
        expected = {"u": np.zeros((8, 8)), "np": np}
        exec(program.replace(".local", "").replace("diag(u)", "diag(u).copy()"), expected)
        assert lines == [], program
        same(u, expected["u"])
    assert type(u[0]) is u.xp.ndarray


@on_ranks
def test_copies_that_are_kept_do_not_slow_later_steps(monkeypatch):
    u, history, sums = mb.zeros(mb.slab((8, 8)), device="cpu"), [], []
    checksum = mb._device.checksum
    monkeypatch.setattr(mb._device, "checksum", lambda block: sums.append(1) or checksum(block))
    for _ in range(100):
        history.append(u[0])
        u[...] = u + 1
    assert len(sums) <= 6 * len(history)


def draw_index(rng, shape):
    def entry(n):
        start, stop = sorted(rng.integers(0, n + 1, 2).tolist())
        choices = [slice(None), slice(start, stop), slice(None, None, -1), start % max(n, 1)]
        return choices[rng.integers(4 if n else 3)]

    return tuple(entry(n) for n in shape[: rng.integers(1, len(shape) + 1)])


def step(array, kind, index, number):
    """One statement. Gives a view of `array` if it makes one."""
    if kind == 0:
        return array[index]
    if kind == 1:
        array[index] = number
    elif kind == 2:
        array[index] += number
    elif kind == 3:
        array += number
    elif kind == 4:
        array[index] = 2 * array[index]
    elif kind == 5:
        array[...] = array + number
    else:
        np.multiply(array, 2, out=array)
    return None


@every_backend
@on_ranks
def test_drawn_programs_equal_numpy_or_warn():
    rng, outcomes = np.random.default_rng(13), set()
    for _ in range(60):
        a = 1 + abs(sample((5, 4, 3)))
        u = spread(a, draw_layout(rng, a.shape))
        with recording() as caught:
            views = [(a, u)]
            for number in range(10, 10 + rng.integers(2, 6)):
                theirs, ours = views[rng.integers(len(views))]
                statement = max(0, rng.integers(-1, 7)), draw_index(rng, theirs.shape), number
                view = step(theirs, *statement), step(ours, *statement)
                views += [view] if np.ndim(view[0]) else []
            del views, view, theirs, ours
        loud, equal = any(everyones(bool(caught))), (u.gather(None) == a).all()
        assert loud or equal
        outcomes.add((loud, bool(equal)))
    assert {(True, False), (False, True)} <= outcomes


@pytest.mark.sweep
@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("check", ["0", "1"])
def test_a_copy_that_lives_to_the_end_is_reported_then(ranks, check):
    code = "import mpibridge as mb\nu = mb.zeros(mb.slab((8, 8)))\nv = u[1:-1]\nv += 1"
    job = run(ranks, "-c", code, env={"MPIBRIDGE_CHECK": check})
    assert (job.returncode != 0, "<string>:3" in job.stderr) == (check == "1", True)


@on_ranks
def test_an_index_that_gives_every_rank_a_large_field_warns(folder):
    mb.save(folder / "U.npy", mb.zeros(mb.slab((3, 130, 130, 130), 1), device="cpu"))
    field = mb.load(folder / "U.npy", device="cpu")
    with pytest.warns(mb.UsageWarning, match=r"every rank gets all \(130, 130, 130\)"):
        field[0]
    assert field[0, :100].shape == (100, 130, 130)


@every_backend
@on_ranks
def test_an_array_that_has_lost_its_halo_says_so():
    u = mb.ones(mb.slab((6, 4)), halo=(1, 2), periodic=(False, True))
    assert (u.copy().halo, u.periodic) == ((1, 2), (False, True))
    assert mb.ones(u.layout, periodic=False).astype(int).periodic == (False, False)
    u = u + 0.1
    assert u.halo == (0, 0)
    for call in (u.exchange_halo, u.accumulate_halo, lambda: u.exchanging_halo().__enter__()):
        with pytest.raises(ValueError, match=r"has no halo.*u \+= x"):
            call()
