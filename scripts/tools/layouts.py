"""Draw docs/layouts.png from real layouts: mpiexec -n 4 python scripts/tools/layouts.py."""

from pathlib import Path

from matplotlib.figure import Figure

import mpibridge as mb

SHAPE, GAP = (16, 16, 16), 0.3
COLOURS = ["#5b9bd5", "#f2a541", "#6dbf73", "#d9707a"]
PANELS = {
    "Slabs on axis 0": mb.slab(SHAPE),
    "After a transpose: slabs on axis 1": mb.slab(SHAPE, axis=1),
    "Pencils on axes 0 and 1": mb.pencil(SHAPE),
}


def draw(axes, layout):
    for rank, colour in enumerate(COLOURS):
        box = layout.slices_of(rank)
        corner, size = [s.start * (1 + GAP) for s in box], [s.stop - s.start for s in box]
        axes.bar3d(*corner, *size, color=colour, edgecolor="0.2", shade=False, label=f"rank {rank}")
    axes.set(xlabel="axis 0", ylabel="axis 1", zlabel="axis 2", xticks=[], yticks=[], zticks=[])
    for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
        axis.labelpad, axis.pane.fill = -12, False
    axes.set_box_aspect((1, 1, 0.9))
    axes.view_init(22, -58)


figure = Figure(figsize=(10.5, 3.9), layout="constrained")
for number, (title, layout) in enumerate(PANELS.items(), start=1):
    axes = figure.add_subplot(1, 3, number, projection="3d", title=title)
    draw(axes, layout)
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
if layout.comm.rank == 0:
    figure.savefig(Path(__file__).parents[2] / "docs" / "layouts.png", dpi=90)
