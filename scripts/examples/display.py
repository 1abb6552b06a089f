"""What the examples and ../taylor_green.py ask for and show: options, progress and pictures."""

import argparse
import contextlib
import os
import re
import sys
import time
from datetime import timedelta
from pathlib import Path

import numpy as np

import mpibridge as mb


def arguments(description, size, end, picture):
    """The options of a stencil's example, with their defaults."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("-n", "--size", type=int, default=size, help=f"cells across ({size})")
    parser.add_argument("--end", type=float, default=end, help=f"end time ({end})")
    parser.add_argument("--plot", metavar="FILE", nargs="?", const=picture)
    args = parser.parse_args()
    if not (args.size > 1 and 0 < args.end < float("inf")):
        parser.error("the size must be 2 or more, and the end time positive")
    return args


def plane_and_profile(path, title, field, exact):
    """Draw a 2-D field, and its values along x at the lowest y beside the exact ones."""
    from matplotlib.figure import Figure

    field, exact = (u.to("cpu").gather() for u in (field, exact))
    if field is None:
        return
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    plane, profile = figure.subplots(1, 2)
    (n, m), scale = field.shape, abs(exact).max()
    image = plane.imshow(
        field, origin="lower", extent=(0, m / n, 0, 1), cmap="RdBu_r", vmin=-scale, vmax=scale
    )
    plane.set(xlabel="y", ylabel="x", title=title)
    figure.colorbar(image, ax=plane)
    x, some = (np.arange(n) + 0.5) / n, slice(None, None, max(n // 32, 1))
    profile.plot(x, exact[:, 0], color="0.6", label="theory")
    profile.plot(x[some], field[some, 0], ".", label="computed")
    profile.set(xlabel="x", title="Along the left edge")
    profile.legend()
    figure.savefig(path, dpi=80)


def on_terminal():
    """mpiexec puts pipes between its ranks and the terminal, so on Linux we look at its output."""
    pid = os.getpid()
    with contextlib.suppress(OSError):
        while pid > 1:
            name, status = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)
            if re.search("mpiexec|mpirun|prterun|orterun|srun", name):
                return os.readlink(f"/proc/{pid}/fd/2").startswith(("/dev/pts", "/dev/tty"))
            pid = int(status.split()[1])
    return sys.stderr.isatty()


def progress(steps, comm):
    """Go through `steps`, and show on a terminal how many are done and how long the rest takes."""
    is_shown, began = comm.rank == 0 and on_terminal(), time.monotonic()
    for done, step in enumerate(steps, start=1):
        yield step
        if is_shown:
            left = timedelta(seconds=round((time.monotonic() - began) * (len(steps) / done - 1)))
            end = "\n" if done == len(steps) else " "
            print(
                f"\rstep {done} of {len(steps)}, {left} left", end=end, file=sys.stderr, flush=True
            )


class Picture:
    """Dissipation over time, the last spectrum, and a slice of the last vorticity."""

    def __init__(self, viscosity):
        from matplotlib.figure import Figure  # Now, and not after the whole run.

        self.figure = Figure(figsize=(12, 3.6), layout="constrained")
        self.viscosity, self.times, self.dissipation = viscosity, [], []

    def __call__(self, t, uh, plan):
        size = np.sqrt(sum(k * k for k in plan.wavenumbers()))
        self.times.append(t)
        self.dissipation.append(
            2 * self.viscosity * mb.spectral.shell_spectrum(size * uh, plan)[1].sum()
        )

    def save(self, path, u, vorticity):
        plan, n = mb.fft.Plan(u[0].layout, device=u.device), u.shape[1]
        k, energy = mb.spectral.shell_spectrum(plan.forward(u), plan)
        wall = np.linalg.norm(vorticity, axis=0).to("cpu")[0]
        wall = wall.gather() if isinstance(wall, mb.DistArray) else wall
        if u.layout.comm.rank > 0:
            return
        history, spectrum, plane = self.figure.subplots(1, 3)
        history.plot(self.times, self.dissipation)
        history.set(xlabel="time", title=f"Dissipation, {n}³ points", ylim=0)
        spectrum.loglog(k[2 : n // 3], energy[2 : n // 3], ".-")
        spectrum.set(xlabel="wavenumber", title="Energy in each shell at the end")
        ticks = [2**i for i in range(1, (n // 3).bit_length())]
        spectrum.set_xticks(ticks, map(str, ticks))
        spectrum.set_xticks([], minor=True)
        image = plane.imshow(
            wall.T, origin="lower", extent=(0, 2 * np.pi) * 2, cmap="magma", interpolation="bicubic"
        )
        plane.set(xlabel="y", ylabel="z", title="Vorticity at x = 0 at the end")
        self.figure.colorbar(image, ax=plane)
        self.figure.savefig(path, dpi=90)
