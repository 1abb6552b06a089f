import numpy as np
import pytest
from support import draw_layout, draw_shape, every_count, refused, world

import mpibridge as mb


@every_count
def test_every_index_is_owned_once():
    rng = np.random.default_rng(1)
    for _ in range(30):
        layout = draw_layout(rng, draw_shape(rng))
        owners, seen = np.zeros((2, *layout.shape), int)
        for rank in range(world().size):
            owners[layout.slices_of(rank)] = rank
            seen[layout.slices_of(rank)] += 1
        assert (seen == 1).all()
        assert layout.slices == layout.slices_of(world().rank)
        assert layout.local_shape == seen[layout.slices].shape
        assert np.array_equal(layout.owner(np.indices(layout.shape, sparse=True)), owners)
        assert layout.owner((-1,) * owners.ndim) == owners.flat[-1]


@pytest.mark.ranks(4)
def test_equality_is_of_shape_boxes_and_communicator():
    layout = mb.slab((8, 8))
    for twin in (mb.slab((8, 8), sizes=[2] * 4), mb.pencil((8, 8), grid=(4, 1))):
        assert twin == layout
        assert hash(twin) == hash(layout)
    other = world().Dup()
    for stranger in (mb.slab((8, 8), 1), mb.slab((8, 9)), mb.slab((8, 8), comm=other), None):
        assert stranger != layout
    assert mb.slab(3, comm=other).comm is other
    other.Free()
    with pytest.raises(AttributeError):
        layout.shape = (4, 4)


@pytest.mark.ranks(1, 3)
def test_bad_arguments():
    ranks = world().size
    for kind, match, call in [
        (ValueError, "negative", lambda: mb.slab((4, -1))),
        (ValueError, "at least one axis", lambda: mb.slab(())),
        (TypeError, "integers", lambda: mb.slab((4.0, 2))),
        (ValueError, "axis 2 is out of bounds", lambda: mb.slab((4, 4), 2)),
        (ValueError, "add up to 4", lambda: mb.slab(4, sizes=[5] * ranks)),
        (ValueError, "one for each rank", lambda: mb.slab(4, sizes=[4] + [0] * ranks)),
        (ValueError, "repeated", lambda: mb.pencil((4, 4), (1, -1))),
        (ValueError, "out of bounds", lambda: mb.pencil(4)),
        (ValueError, "product", lambda: mb.pencil((4, 4), grid=(2, 2))),
        (ValueError, "positive", lambda: mb.pencil((4, 4), grid=(-1, -ranks))),
        (TypeError, "intracommunicator", lambda: mb.slab(4, comm="world")),
        (ValueError, "ranks run from", lambda: mb.slab(4).slices_of(ranks)),
        (IndexError, "out of bounds", lambda: mb.slab((4, 2)).owner((0, [1, 2]))),
        (IndexError, "each axis", lambda: mb.slab((4, 2)).owner(1)),
    ]:
        with refused(kind, match):
            call()


@pytest.mark.ranks(2, 3)
def test_arguments_that_differ_between_ranks():
    rank = world().rank
    with refused(ValueError, r"shape differs.*\(4, 4\) on rank 0, but \(4, 5\) on rank 1"):
        mb.slab((4, 4 + rank))
    with refused(ValueError, "sizes differs"):
        mb.slab(6, sizes=np.roll([6] + [0] * (world().size - 1), rank))
    with refused(TypeError, "integers"):
        mb.pencil((4, "4" if rank == 1 else 4))
    with refused(RuntimeError, "rank 0 called mpibridge.slab while rank 1 called mpibridge.pencil"):
        (mb.pencil if rank else mb.slab)((4, 4))


@pytest.mark.ranks(1, 4, 6)
def test_the_blocks_of_a_staggered_layout_start_where_the_cells_do():
    cells = mb.pencil((30, 7, 2))
    faces = cells.staggered(0, -1)
    assert faces.shape == (31, 7, 3)
    for rank in range(cells.comm.size):
        ours, theirs = cells.slices_of(rank), faces.slices_of(rank)
        assert [s.start for s in ours] == [s.start for s in theirs]
        assert theirs[0].stop == ours[0].stop + (ours[0].stop == 30)
    assert mb.zeros(faces)[:-1, :, :-1].layout == cells


@pytest.mark.ranks(4)
def test_a_pencil_takes_the_sizes_of_its_blocks():
    layout = mb.pencil((5, 3, 4), (2, 0), sizes=[(1, 3), (5, 0)])
    assert [layout.slices_of(rank)[::2] for rank in (0, 3)] == [np.s_[0:5, 0:1], np.s_[5:5, 1:4]]
    for options in (
        {"sizes": [(1, 4)]},
        {"sizes": [(1, 3), (1, 2)]},
        {"sizes": [(1, 4), (1, 2)], "grid": (4, 1)},
    ):
        with refused(ValueError, "sizes is"):
            mb.pencil((5, 3), **options)
