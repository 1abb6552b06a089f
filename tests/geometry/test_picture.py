import pytest
from support import output_of, run

import mpibridge as mb
from mpibridge._geometry import picture
from mpibridge._geometry.boxes import Partition


@pytest.mark.ranks(4)
def test_a_layout_draws_itself():
    assert str(mb.pencil((5, 4, 3))) == "\n".join(
        [
            "shape (5, 4, 3) on 4 ranks: axis 0 in 2, axis 1 in 2",
            "+---------------+---------------+",
            "| rank 0        | rank 1        |",
            "| [0:2, 0:2, :] | [0:2, 2:4, :] |",
            "| (2, 2, 3)     | (2, 2, 3)     |",
            "+---------------+---------------+",
            "| rank 2        | rank 3        |",
            "| [2:5, 0:2, :] | [2:5, 2:4, :] |",
            "| (3, 2, 3)     | (3, 2, 3)     |",
            "+---------------+---------------+",
            "blocks of 12 to 18 elements; imbalance 1.20 (largest / mean)",
        ]
    )
    assert "1 ranks are empty" in str(mb.slab(3))
    assert mb.slab(3)._repr_html_().count("background") == 4


def test_many_ranks_are_abridged():
    lines = picture.text(Partition.even((8192,) * 3, (64, 64), (0, 1))).splitlines()
    assert (len(lines) < 30, max(map(len, lines)) < 100) == (True, True)
    assert "rank 4095" in lines[-5]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("ranks", "said"), [(96, ["12 MiB", "Use slabs"]), (1024, ["slabs do not fit", "Use pencils"])]
)
def test_the_command_needs_no_mpi(ranks, said):
    command = ["-m", "mpibridge", "layout", 512, 512, 512, "--ranks"]
    text = output_of(0, *command, ranks, env={"MPI4PY_MPIABI": "none"})
    assert all(words in text for words in said)
    assert "must all be positive" in run(0, *command, 0).stderr
