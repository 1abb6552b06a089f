"""What a killed save leaves is removed by a later one, and a live save is left alone."""

import errno
import fcntl
import os
import time

import pytest
from support import everyones

import mpibridge as mb
from mpibridge._io import claims, replacing

from .io_support import by_rank_0, few_ranks, other_process

WRITERS = f"""import os, sys
from {replacing.__name__} import Replacement
def begin(name):
    new = Replacement(os.path.join(sys.argv[1], name))
    with open(new.partial, "w") as file:
        file.write(name)
    return new
for step in range(12):
    if not os.fork():
        new = begin(f"killed{{step}}.npy")
        os.kill(os.getpid(), 9)
    os.wait()
    if step == 10:
        live = begin("live.npy")
print(flush=True)
input()
live.commit()
live.close()"""


def partial_files(folder):
    names = sorted(path.name.split(".")[1] for path in folder.glob(".*.partial"))
    everyones(None)
    return names


def save(folder):
    mb.save(folder / "u.npy", mb.ones(mb.slab(4)))


def no_locks(*arguments):
    raise OSError(errno.ENOSYS, "no locks")


@few_ranks
@pytest.mark.parametrize("mount", ["local", "of another node", "without locks"])
def test_a_save_removes_only_the_files_of_the_dead(folder, monkeypatch, mount):
    def age_the_dead():
        for path in folder.glob(".killed*"):
            os.utime(path, (time.time() - 25 * 3600,) * 2)

    by_rank_0((folder / ".others.0123abcd.partial").touch)
    with other_process(WRITERS, folder):
        assert partial_files(folder) == ["killed11", "live", "others"]
        if mount != "local":  # The live save's lock cannot be seen.
            monkeypatch.setattr(claims, "_kernel", lambda: b"another")
            monkeypatch.setattr(fcntl, "flock", no_locks if "locks" in mount else lambda *_: None)
            save(folder)
            assert partial_files(folder) == ["killed11", "live", "others"]
            by_rank_0(age_the_dead)
        save(folder)
        assert partial_files(folder) == ["live", "others"]
    assert sorted(os.listdir(folder)) == [".others.0123abcd.partial", "live.npy", "u.npy"]


def test_a_turn_excludes_others_without_locks_too(tmp_path, monkeypatch):
    path, waits = str(tmp_path / "turn"), []
    monkeypatch.setattr(fcntl, "flock", no_locks)
    first = claims.taking_turns(path)
    first.__enter__()
    monkeypatch.setattr(time, "sleep", lambda _: waits.append(first.__exit__(None, None, None)))
    with claims.taking_turns(path):
        assert len(waits) == 1
    assert os.listdir(tmp_path) == []


def test_a_large_folder_is_not_listed_for_every_save(tmp_path, monkeypatch):
    listings = []
    monkeypatch.setattr(os, "listdir", lambda path: listings.append(path) or ["a"] * 5000)
    for _ in range(12):
        replacing.Replacement(str(tmp_path / "u.npy")).close()
    assert len(listings) == 2
