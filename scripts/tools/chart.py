"""Draw docs/performance.png from the table of transforms in docs/performance.md."""

import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[2] / "docs"


def leads(page):
    """For each peer, our lead in each case that it can run: the mean of the runs."""
    lines = itertools.dropwhile(lambda line: "| FFTW-MPI |" not in line, page.splitlines())
    header, _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")]
        for line in itertools.takewhile(str.strip, lines)
    )
    return {
        peer: {
            row[0]: np.mean([float(run) for run in row[column].split(",")])
            for row in rows
            if row[column][:1].isdigit()
        }
        for column, peer in enumerate(header[1:4], start=1)
    }


def draw(found, path):
    cases = list(dict.fromkeys(case for values in found.values() for case in values))
    figure = Figure(figsize=(7.5, 1.2 + 0.3 * len(cases)), layout="constrained")
    axes = figure.subplots()
    for (peer, values), marker in zip(found.items(), "os^", strict=True):
        axes.plot(list(values.values()), list(map(cases.index, values)), marker, label=peer)
    axes.axvspan(0, 1, color="0.92")
    axes.set_yticks(range(len(cases)), cases)
    axes.set(xlim=(0, None), xlabel="The peer's time over ours. In the grey, the peer is faster.")
    axes.invert_yaxis()
    axes.grid(axis="y", color="0.8")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    draw(leads((DOCS / "performance.md").read_text(encoding="utf-8")), DOCS / "performance.png")
