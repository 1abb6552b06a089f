"""Transforms that no machine could hold are refused before anything is planned."""

import numpy as np
import pytest
from support import capped, every_backend, refused

import mpibridge as mb

pytestmark = [every_backend, pytest.mark.backends("cpu", "staged"), pytest.mark.ranks(1, 2, 3)]

HUGE = (10**6,) * 3


def test_a_block_past_the_limit():
    u = mb.ones(mb.slab((4, 4, 4)))
    column = mb.ones(mb.slab((2**20, 1)), "f4")
    for call in (
        lambda: mb.fft.Plan(mb.slab(2**61 - 1), complex),
        lambda: mb.fft.Plan(mb.slab(HUGE)),
        lambda: mb.fft.Plan(mb.pencil(HUGE), kinds="dct2", dealias="3/2"),
        lambda: mb.fft.Plan(mb.slab((0, 2**61 - 1)), axes=[1]),
        lambda: mb.fft.fftn(u, s=HUGE),
        lambda: mb.fft.irfft(u, n=2**61 - 1),
        lambda: mb.fft.dct(u, n=10**30, axis=0),
        lambda: np.fft.rfftn(u, s=HUGE, axes=(0, 1, 2)),
        lambda: mb.spectral.resample(u, HUGE),
        lambda: mb.spectral.convolve(column, np.ones((1, 2**20), "f4")),
    ):
        with refused(ValueError, r"at most 2\*\*38 points on each rank"), capped(seconds=5):
            call()


def test_too_many_workers():
    with refused(ValueError, "at most 4096"), capped():
        mb.fft.Plan(mb.slab((64, 64, 64)), workers=10**9)


def test_too_many_shells():
    plan = mb.fft.Plan(mb.slab((4, 4)), lengths=(1, 1e12))
    uh = plan.forward(mb.ones(plan.layout))
    with refused(ValueError, "bins="), capped():
        mb.spectral.shell_spectrum(uh, plan)
    assert mb.spectral.shell_spectrum(uh, plan, [0, 100])[1] == pytest.approx([0.5])
