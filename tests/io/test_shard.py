import itertools

import numpy as np
import pytest
from support import every_backend, every_count, everyones, host, refused, same, sample, world

import mpibridge as mb
from mpibridge._io.shard import deal

from .io_support import few_ranks


def write(folder, rows):
    a = sample((sum(rows), 2))
    if world().rank == 0:
        for i, part in enumerate(np.split(a, np.cumsum(rows)[:-1])):
            np.save(folder / f"part{i}.npy", np.asfortranarray(part).astype("<>"[i % 2] + "f8"))
    everyones(None)
    return a


@every_backend
@pytest.mark.backends("cpu", "staged")
@every_count
@pytest.mark.parametrize("policy", ["file", "data", "off"])
def test_rows_keep_the_files_natural_order(folder, policy):
    rows = [5, 0, 1, 9, 2, 2, 30, 1, 1, 4, 3, 7]
    a = write(folder, rows)
    shard = mb.shard(folder / "part*.npy", policy=policy)
    loaded = shard.load()
    same(loaded, a, 0)
    assert (shard.policy, isinstance(loaded, mb.DistArray)) == (policy, policy != "off")
    if policy == "file":
        assert loaded.layout.slices[0].stop in np.cumsum(rows)
        assert loaded.local.size
    batches = [host(batch) for batch in shard.batches(4)]
    assert len(set(everyones(len(batches)))) == 1
    assert max(map(len, batches)) <= 4
    same(np.concatenate(batches), host(getattr(loaded, "local", loaded)), 0)


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    ("rows", "policy", "reason"),
    [
        ([4, 6, 10, 11], "file", "1.06 times"),
        ([4, 6, 10, 20], "data", "1.50 times"),
        ([9, 9], "data", "too few"),
    ],
)
def test_auto_says_what_it_chose(folder, rows, policy, reason):
    write(folder, rows)
    shard = mb.shard([folder / f"part{i}.npy" for i in range(len(rows))])
    assert shard.policy == policy
    assert reason in shard.reason


@few_ranks
@pytest.mark.parametrize("policy", ["file", "data", "off"])
def test_one_dataset_of_each_file(folder, policy):
    x, ids = sample((12, 3)), np.arange(12)
    for i, rows in enumerate(np.split(ids, [5, 7])):
        mb.save(folder / f"{i}.h5", {"Coordinates": x[rows], "IDs": rows})
    for name, expected in [("Coordinates", x), ("IDs", ids)]:
        same(mb.shard(folder / "*.h5", name=name, policy=policy).load(), expected, 0)
    with refused(ValueError, "needs name="):
        mb.shard(folder / "*.h5")
    if world().size > 1:
        with refused(ValueError, "name differs"):
            mb.shard(folder / "*.h5", name="IDs" if world().rank else "Coordinates")


def test_dealing_makes_the_largest_share_least():
    rng = np.random.default_rng(13)
    for _ in range(100):
        starts = [0, *np.cumsum(rng.integers(1, 30, rng.integers(4, 9))).tolist()]
        shares = np.diff(deal(starts, 4))
        best = min(
            np.diff([0, *cuts, starts[-1]]).max()
            for cuts in itertools.combinations(starts[1:-1], 3)
        )
        assert (shares.max(), shares.sum(), shares.min() > 0) == (best, starts[-1], True)


@pytest.mark.ranks(3)
def test_bad_input(folder):
    write(folder, [4, 4])
    pattern = str(folder / "part*")
    shard = mb.shard(pattern)
    for kind, match, call in [
        (ValueError, "cannot be met", lambda: mb.shard(pattern, policy="file")),
        (ValueError, "policy is 'rows'", lambda: mb.shard(pattern, policy="rows")),
        (FileNotFoundError, "no file matches", lambda: mb.shard(pattern + "x")),
        (ValueError, "at least one row", lambda: shard.batches(0)),
    ]:
        with refused(kind, match):
            call()
    mb.save(folder / "part1.npy", mb.ones(mb.slab((4, 3))))
    with refused(ValueError, "part1.npy has changed"):
        list(shard.batches(2))
    with refused(ValueError, r"part1.npy holds float64 of shape \(4, 3\)"):
        mb.shard(pattern)
