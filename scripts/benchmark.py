"""Time mpibridge beside its peers, in one run.

    mpiexec -n 2 python scripts/benchmark.py [SUBJECT]

docs/performance.md says how to install the peers, and gives the method and the figures.
"""

import argparse
from pathlib import Path

import numpy as np
from benchmarks import (
    accuracy,
    analysis,
    bandwidth,
    compiling,
    dealiasing,
    everyday,
    files,
    formulas,
    halos,
    messages,
    overlap,
    particles,
    peers,
    planning,
    processor,
    products,
    scale,
    stencils,
    transforms,
    vortex,
    walls,
)

import mpibridge as mb

SUBJECTS = {
    "transforms": transforms,
    "accuracy": accuracy,
    "planning": planning,
    "compiling": compiling,
    "scale": scale,
    "vortex": vortex,
    "walls": walls,
    "formulas": formulas,
    "stencils": stencils,
    "messages": messages,
    "overlap": overlap,
    "everyday": everyday,
    "halos": halos,
    "dealiasing": dealiasing,
    "files": files,
    "products": products,
    "analysis": analysis,
    "bandwidth": bandwidth,
    "particles": particles,
}

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("subject", nargs="?", choices=SUBJECTS, default="transforms")
parser.add_argument("--sizes", type=int, nargs="+", metavar="N")
parser.add_argument("--shape", type=int, nargs="+", metavar="N", help="of a transform")
parser.add_argument("--dtype", type=np.dtype, default="float64", help="of a transform (float64)")
parser.add_argument("--grid", type=int, nargs=2, metavar="N", help="of a transform's pencils")
parser.add_argument("--cosine", type=int, metavar="AXIS", help="of a transform, of type 2")
parser.add_argument("--dealias", action="store_true", help="by the 2/3 rule, which the peers skip")
parser.add_argument("--avx2", action="store_true", help="hold transforms to it, on a CPU with more")
parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="of another mpibridge")
parser.add_argument("--workers", type=int, help="a transform's threads, beside one thread")
parser.add_argument("--peers", nargs="*", choices=peers.PEERS, default=peers.DEFAULT)
parser.add_argument("--layout", choices=["slab", "pencil"], default="slab")
parser.add_argument("--device", choices=["cpu", "gpu", "auto"])
parser.add_argument("--engine", choices=["native", "julia"])
parser.add_argument("--repeats", type=int, default=15, help="the median of so many is shown (15)")
args = parser.parse_args()
if args.avx2:
    processor.hold_to_avx2(mb)
SUBJECTS[args.subject].run(args)
