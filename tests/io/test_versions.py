"""A load reads one version of a file, and a save replaces only the version that it read."""

import contextlib
import errno
import fcntl
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from support import everyones, host, refused, same, spread, world

import mpibridge as mb
from mpibridge._io import load, save

from .io_support import both_formats, by_rank_0, edit, few_ranks, other_process

SHAPE = (600, 500)


def put(path, value, shape=SHAPE):
    """Replace the file in one step, as another job's save does."""
    new = path.with_name(f".new{path.suffix}")
    if path.suffix == ".npy":
        np.save(new, np.full(shape, value))
    else:
        with h5py.File(new, "w") as file:
            file["data"] = np.full(shape, value)
    os.replace(new, path)


def values_in(block):
    return set().union(*everyones(set(np.unique(host(block)).tolist())))


def once_before(monkeypatch, owner, name, action):
    """Do `action` just before the first call of a function."""
    function, actions = getattr(owner, name), [action]

    def preceded(*arguments, **options):
        while actions:
            actions.pop()()
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, preceded)


LOADS = {
    "load": lambda path: mb.load(path).local,
    "batches": lambda path: np.concatenate([host(b) for b in mb.shard([path]).batches(70)]),
}


@pytest.mark.sweep
@few_ranks
@both_formats
@pytest.mark.parametrize("way", LOADS)
def test_loading_while_another_saves_in_a_loop(folder, suffix, way):
    path, stop = folder / f"u{suffix}", threading.Event()
    by_rank_0(lambda: put(path, 0))

    def keep_saving():
        value = 0
        while world().rank == 0 and not stop.wait(0.001):
            put(path, value := value + 1)

    saver = threading.Thread(target=keep_saving)
    saver.start()
    try:
        found = [values_in(LOADS[way](path)) for _ in range(25)]
    finally:
        stop.set()
        saver.join()
    assert [values for values in found if len(values) != 1] == []


@few_ranks
@both_formats
def test_a_save_between_the_ranks_opening_the_file(folder, suffix, monkeypatch):
    path, opened = folder / f"u{suffix}", folder / "opened"
    by_rank_0(lambda: put(path, 1))
    open_source = load.open_source

    @contextlib.contextmanager
    def meddling(*arguments):
        """Rank 0 opens the old version, and the others the new."""
        while world().rank and not opened.exists():
            time.sleep(0.001)
        with open_source(*arguments) as source:
            if not opened.exists():
                put(path, 2)
                opened.touch()
            yield source

    monkeypatch.setattr(load, "open_source", meddling)
    assert values_in(mb.load(path).local) == ({1} if world().size == 1 else {2})


@few_ranks
@both_formats
def test_a_save_between_the_header_and_the_data(folder, suffix, monkeypatch):
    path = folder / f"u{suffix}"
    by_rank_0(lambda: put(path, 1))
    once_before(monkeypatch, load, "fill", lambda: by_rank_0(lambda: put(path, 2.5, (700, 600))))
    same(mb.load(path), np.full(SHAPE, 1))


@few_ranks
def test_a_file_that_is_overwritten_in_place_is_refused(folder, monkeypatch):
    path = folder / "u.npy"
    by_rank_0(lambda: (put(path, 1), os.utime(path, (0, 0))))
    overwrite = lambda: by_rank_0(lambda: np.save(path, np.full(SHAPE, 2)))  # noqa: E731
    once_before(monkeypatch, load, "fill", overwrite)
    with refused(OSError, "changed while it was being read"):
        mb.load(path)


@few_ranks
@both_formats
@pytest.mark.parametrize("policy", ["data", "off"])
def test_each_pass_over_a_shard_reads_one_version(folder, suffix, policy):
    path = folder / f"u{suffix}"
    by_rank_0(lambda: put(path, 1))
    shard = mb.shard([path], policy=policy)
    batches = shard.batches(150)
    first = next(batches)
    by_rank_0(lambda: put(path, 2))
    assert values_in(np.concatenate([host(b) for b in (first, *batches)])) == {1}
    assert values_in(next(shard.batches(150))) == {2}


@few_ranks
def test_ranks_that_all_read_a_file_notice_that_it_was_replaced(folder):
    by_rank_0(lambda: [put(folder / f"{i}.npy", 1, (4,)) for i in range(3)])
    batches = mb.shard(folder / "*.npy", policy="off").batches(4)
    next(batches)
    by_rank_0(lambda: put(folder / "1.npy", 2, (4,)))
    with refused(ValueError, "1.npy has changed"):
        next(batches)


@few_ranks
@both_formats
def test_each_rank_may_load_its_own_copy(folder, tmp_path, suffix, monkeypatch):
    own = tmp_path / "own"
    own.mkdir()
    monkeypatch.chdir(own)
    put(own / f"u{suffix}", 3)
    same(mb.load(f"u{suffix}"), np.full(SHAPE, 3))


@pytest.mark.sweep
@few_ranks
def test_two_jobs_add_ten_datasets_each(folder):
    path, u = folder / "run.h5", mb.ones(mb.slab((50, 50)))
    code = """u = mb.ones(mb.slab((50, 50)), device="cpu")
print(flush=True)
input()
for i in range(10):
    mb.save(sys.argv[1], -i * u, name=f"theirs/{i}")"""
    with other_process(f"import sys, h5py, mpibridge as mb\n{code}", path) as go_on:
        go_on()
        for i in range(10):
            mb.save(path, i * u, name=f"ours/{i}")
    for i in range(10):
        assert [mb.load(path, name=f"{job}/{i}").max() for job in ("ours", "theirs")] == [i, -i]
    assert os.listdir(folder) == [path.name]


@pytest.mark.ranks(1)
def test_threads_that_add_to_one_file_lose_nothing(folder):
    path, u = folder / "run.h5", mb.ones(mb.slab((50, 50)))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: mb.save(path, i * u, name=str(i)), range(12)))
        found = pool.map(lambda i: mb.load(path, name=str(i)).max(), range(12))
    assert list(found) == list(range(12))


@pytest.mark.ranks(2, 3)
def test_ranks_that_add_to_one_file_lose_nothing(folder):
    path, alone = folder / "run.h5", world().Split(world().rank)
    everyones(None)
    for i in range(10):
        mb.save(path, mb.ones(mb.slab((50, 50), comm=alone)) * i, name=f"{world().rank}/{i}")
    everyones(None)
    for job in range(world().size):
        assert [mb.load(path, name=f"{job}/{i}").max() for i in range(10)] == list(range(10))
    assert os.listdir(folder) == [path.name]


@few_ranks
@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("locks", [True, False])
def test_what_is_added_during_a_save_is_kept(folder, monkeypatch, exists, locks):
    def unsupported(*arguments):
        raise OSError(errno.ENOSYS, "no locks")

    def meddle():
        with h5py.File(folder / "theirs", "w") as file:
            file["theirs"] = 5
        os.replace(folder / "theirs", path)

    path, a = folder / "run.h5", np.arange(6.0)
    if not locks:
        monkeypatch.setattr(fcntl, "flock", unsupported)
    if exists:
        mb.save(path, {"t": 1})
    if world().rank == 0:
        once_before(monkeypatch, os, "fsync", meddle)
    mb.save(path, spread(a), name="ours")
    assert mb.load(path, name="theirs") == 5
    same(mb.load(path, name="ours"), a)


@few_ranks
def test_a_save_that_is_always_overtaken_gives_up(folder, monkeypatch):
    path, copy = folder / "run.h5", shutil.copyfile
    edit(path, lambda file: file.create_dataset("data", data=0))
    monkeypatch.setattr(save, "ATTEMPTS", 3)
    monkeypatch.setattr(shutil, "copyfile", lambda *paths: (copy(*paths), put(path, 7, ())))
    with refused(OSError, "'u' was not saved"):
        mb.save(path, spread(np.arange(6.0)), name="u")
    assert (mb.load(path), os.listdir(folder)) == (7, [path.name])
