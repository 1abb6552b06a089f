import re
import tracemalloc

import numpy as np
import pytest
from support import everyones, on_emulator, output_of, world

import mpibridge as mb
from mpibridge._cli import bench as _bench
from mpibridge._cli import main, timing

BENCH = ["-m", "mpibridge", "bench", "--repeats", 1]


def rows(text):
    """For each candidate, "timed" or the reason why it was not."""
    notes = dict(re.findall(r"(?m)^\[(\d+)\] (.*)", text))
    found = re.findall(r"(?m)^((?:native|julia), .*?) +(?:[\d.]+ ms|not timed  \[(\d+)\])", text)
    return {name: notes.get(note, "timed") for name, note in found}


@pytest.fixture
def bench(capsys, monkeypatch):
    """Run one turn of the command in this job, and give its status and what rank 0 printed."""
    monkeypatch.setattr(_bench, "TURNS", 1)

    def call(words, only="--engine native --device cpu"):
        status = main(["bench", "--repeats", "1", *only.split(), *words.split()])
        return status, everyones(capsys.readouterr().out)[0]

    return call


@pytest.mark.sweep
def test_it_starts_ranks_and_says_what_cannot_run():
    env = {"MPIBRIDGE_JULIA_CONFIG": "/none", "CUDA_VISIBLE_DEVICES": ""}
    text = output_of(0, *BENCH, 6, 9, 5, "-n", 2, "--dtype", "f4", env=env)
    found = rows(text)
    layouts = ["slab on axis 0", "slab on axis 1", "pencil (2, 1)", "pencil (1, 2)"]
    assert len(found) == 4 * len(layouts)
    for layout in layouts:
        assert found[f"native, cpu, {layout}"] == "timed"
        assert "CuPy" in found[f"native, gpu, {layout}"]
        assert "julia setup" in found[f"julia, cpu, {layout}"]
    assert "float32 (6, 9, 5) on 2 ranks" in text


@pytest.mark.sweep
def test_on_gpus_under_a_launcher():
    text = output_of(2, *BENCH, 4, 4, "--engine", "native", "--device", "gpu", env=on_emulator())
    assert list(rows(text).values()) == ["timed"] * 3
    assert text.count("export MPIBRIDGE_DEVICE=gpu MPIBRIDGE_FFT_ENGINE=native") == 1


@pytest.mark.ranks(2)
def test_no_ranks_are_started_inside_a_job(bench, capsys):
    with pytest.raises(SystemExit):
        bench("8 -n 2")
    assert "only without a launcher" in capsys.readouterr().err


@pytest.mark.ranks(2)
def test_julia(bench, julia):
    _, text = bench("6 5 4", only="--engine julia --device cpu")
    assert list(rows(text).values()) == ["timed"] * 3


@pytest.mark.sweep
@pytest.mark.ranks(1, 4)
@pytest.mark.parametrize("words", ["1 1 1", "3 2 --dtype complex64"])
def test_every_layout_is_timed_and_the_advice_runs(bench, words):
    status, text = bench(words)
    assert status == 0
    assert list(rows(text).values()) == ["timed"] * {1: 2, 4: 4}[world().size]
    names = {"mb": mb}
    exec("\n".join(re.findall(r"(?m)^    (\w+ = .*)", text)), names)
    assert names["plan"].layout.shape == tuple(map(int, words.partition("--")[0].split()))


@pytest.mark.ranks(2)
def test_a_large_shape_is_timed_on_each_transport(bench, monkeypatch):
    used, turn = [], _bench._turn

    def spy(candidate, *arguments):
        used.append("Transport: shared" in mb.fft.Plan(mb.slab((64, 32, 32))).explain())
        return turn(candidate, *arguments)

    monkeypatch.setattr(_bench, "_turn", spy)
    found = rows(bench("64 32 32")[1])
    assert {found[f"native, cpu, slab on axis 0, {name}"] for name in ("shared", "mpi")} == {
        "timed"
    }
    assert used == [True] * 3 + [False] * 3


@pytest.mark.ranks(2)
def test_a_line_has_no_pencils(bench):
    status, text = bench("1009 --dtype float32")
    found = rows(text)
    assert (status, found["native, cpu, slab on axis 0"]) == (0, "timed")
    assert "the shape has one" in found["native, cpu, pencil (1, 2)"]


@pytest.mark.ranks(2)
@pytest.mark.parametrize("factor", [1.001, np.nan])
@pytest.mark.parametrize("direction", ["forward", "inverse"])
def test_a_wrong_element_on_one_rank_is_not_timed(bench, monkeypatch, direction, factor):
    right = getattr(mb.fft.Plan, direction)

    def wrong(plan, u, out):
        right(plan, u, out)
        if world().rank == 1 and plan.layout.local_shape == (6, 3, 4):
            out.local[-1, -1, -1] *= factor
        return out

    monkeypatch.setattr(mb.fft.Plan, direction, wrong)
    status, text = bench("6 6 4")
    found = rows(text)
    assert status == 1
    assert found.pop("native, cpu, pencil (1, 2)").startswith("WRONG RESULT")
    assert list(found.values()) == ["timed"] * 2


@pytest.mark.sweep
@pytest.mark.ranks(2)
def test_it_needs_the_memory_of_one_candidate(bench, monkeypatch):
    def peak(work):
        tracemalloc.start()
        work()
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    def alone(layout):
        plan, u = mb.fft.Plan(layout, device="cpu", engine="native"), mb.ones(layout, device="cpu")
        plan.inverse(plan.forward(u), out=u)

    shape = (128, 64, 64)
    layouts = [mb.slab(shape), *(mb.pencil(shape, grid=grid) for grid in [(2, 1), (1, 2)])]
    with monkeypatch.context() as patch:
        patch.setenv("MPIBRIDGE_TRANSPORT", "mpi")  # It needs the most, and tracemalloc sees it.
        for layout in layouts:
            alone(layout)  # What a first plan imports and compiles must not count.
        most = max(peak(lambda layout=layout: alone(layout)) for layout in layouts)
    assert peak(lambda: bench("128 64 64")) < 1.1 * most


@pytest.mark.ranks(2)
def test_a_shape_that_does_not_fit(bench):
    status, text = bench("1000000 1000000 100000")
    assert (status, text.splitlines()[-1]) == (1, "Nothing could be timed.")
    assert all(reason.startswith("out of memory") for reason in rows(text).values())


@pytest.mark.ranks(2)
@pytest.mark.parametrize("share", [0.5, 1])
def test_it_warns_if_any_rank_lacks_a_core(bench, monkeypatch, share):
    monkeypatch.setattr(_bench, "cores_per_rank", lambda: share if world().rank else 1)
    assert ("outnumber cores" in bench("4")[1]) == (share < 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("8 0", "must all be positive"),
        ("8 --repeats 0", "must all be positive"),
        ("8 -n 0", "takes a positive number"),
        ("8 --dtype int32", "invalid choice"),
        ("8 --dtype real", "invalid dtype"),
    ],
)
def test_bad_input(words, message, capsys):
    with pytest.raises(SystemExit) as caught:
        main(["bench", *words.split()])
    assert caught.value.code
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("times", "verdict"),
    [
        ([1.5, 4, 5], "within noise, so these may do as well: native, cpu, slab on axis 0."),
        ([3.5, 4, 5], "The next takes 2.00 times as long."),
    ],
)
def test_the_advice(times, verdict):
    outcomes = {
        _bench.Candidate("native", "cpu"): times,
        _bench.Candidate("julia", "gpu", grid=(3, 2)): [1, 2, 30],
    }
    text = "\n".join(_bench.report(outcomes, (8, 6), np.dtype("c8")))
    assert "layout = mb.pencil((8, 6), grid=(3, 2))" in text
    assert 'plan = mb.fft.Plan(layout, "complex64", device="gpu", engine="julia")' in text
    assert text.endswith(verdict)


@pytest.mark.ranks(2)
def test_runs_take_turns_and_the_slowest_rank_counts():
    given = iter([99.0, 99.0, 1.0, 5.0, 9.0, 6.0, 2.0, 7.0])
    steps = (lambda: None, lambda: next(given) * (world().rank + 1))
    assert timing.medians({"a": steps, "b": steps}, world(), 3) == {"a": 4.0, "b": 12.0}
