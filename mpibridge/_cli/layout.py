"""Show how a shape would be split over some ranks, without MPI."""

from __future__ import annotations

import argparse

import numpy as np

from .. import _geometry
from .._geometry import picture
from .._geometry.boxes import Partition


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shape", type=int, nargs="+", metavar="N")
    parser.add_argument("-n", "--ranks", type=int, required=True)
    parser.add_argument(
        "--dtype", type=np.dtype, default="float64", help="for the memory (float64)"
    )


def run(arguments: argparse.Namespace) -> int:
    shape, ranks = tuple(arguments.shape), arguments.ranks
    if min(*shape, ranks) < 1:
        raise ValueError(f"the lengths {shape} and the {ranks} ranks must all be positive.")
    fitting = {}
    for dims, name in enumerate(("slabs", "pencils")[: len(shape)], start=1):
        partition = Partition.even(shape, _geometry.balanced_grid(ranks, dims), range(dims))
        _, most, empty = picture.sizes(partition)
        print(f"{name.capitalize()}: {picture.text(partition)}")
        memory = picture.in_bytes(most * arguments.dtype.itemsize)
        print(f"memory per rank: up to {memory} for each {arguments.dtype} array")
        print(f"{name} {'do not fit: some ranks would be idle' if empty else 'fit'}\n")
        if not empty:
            fitting[name] = most
    # A transform moves slabs once and pencils twice, which is worth some imbalance.
    best = min(
        fitting, key=lambda name: fitting[name] * (1 if name == "slabs" else 1.25), default=None
    )
    print(f"Use {best}." if best else "Use fewer ranks.")
    return 0
