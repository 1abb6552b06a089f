"""Drawing a partition, as text and as HTML. No MPI."""

from __future__ import annotations

import itertools
import math

from . import boxes
from .boxes import Partition

_SHOWN = 6
"""The most parts that are drawn along one dimension of the grid."""

Cell = tuple[int | None, list[str]]
"""A rank, or None for the ranks that are left out, and its lines of text."""


def sizes(partition: Partition) -> tuple[int, int, int]:
    """The elements of the smallest and of the largest block, and the number of empty blocks."""
    whole = math.prod(n for axis, n in enumerate(partition.shape) if axis not in partition.split)
    parts = [
        [b - a for a, b in itertools.pairwise(edges)] or [1] * count
        for edges, count in zip(partition.edges, partition.grid, strict=True)
    ]
    filled = bool(whole) * math.prod(sum(map(bool, part)) for part in parts)
    return (
        whole * math.prod(map(min, parts)),
        whole * math.prod(map(max, parts)),
        partition.ranks - filled,
    )


def _summary(partition: Partition) -> tuple[str, str]:
    ways = [
        f"{parts} copies" if axis is None else f"axis {axis} in {parts}"
        for axis, parts in zip(partition.axes, partition.grid, strict=True)
    ]
    least, most, empty = sizes(partition)
    cuts = math.prod(
        p for a, p in zip(partition.axes, partition.grid, strict=True) if a is not None
    )
    imbalance = most * cuts / math.prod(partition.shape) if most else 1
    return (
        f"shape {partition.shape} on {partition.ranks} ranks: {', '.join(ways)}",
        f"blocks of {least:,} to {most:,} elements; imbalance {imbalance:.2f} (largest / mean)"
        + (f"; {empty} ranks are empty" if empty else ""),
    )


def _table(partition: Partition) -> list[list[Cell]]:
    """The first dimension of the grid runs down, and the others across."""
    across = partition.ranks // partition.grid[0]

    def shown(count: int, most: int) -> list[int | None]:
        return [*range(count)] if count <= most else [*range(most - 2), None, count - 1]

    def cell(row: int | None, column: int | None) -> Cell:
        if row is None or column is None:
            return None, ["..."]
        box = partition.box(rank := row * across + column)
        index = ", ".join(
            f"{a}:{b}" if axis in partition.split else ":" for axis, (a, b) in enumerate(box)
        )
        return rank, [f"rank {rank}", f"[{index}]", str(boxes.extent(box))]

    return [
        [cell(row, column) for column in shown(across, 4)]
        for row in shown(partition.grid[0], _SHOWN)
    ]


def text(partition: Partition) -> str:
    table = [[lines for _, lines in row] for row in _table(partition)]
    if len(table[0]) == 1:
        table = [[["  ".join(lines)]] for (lines,) in table]
    widths = [
        max(len(line) for lines in column for line in lines) for column in zip(*table, strict=True)
    ]
    rule = "+" + "+".join("-" * (width + 2) for width in widths) + "+"
    title, balance = _summary(partition)
    drawn = [title, rule]
    for row in table:
        for line in itertools.zip_longest(*row, fillvalue=""):
            drawn.append("| " + " | ".join(map(str.ljust, line, widths)) + " |")
        drawn.append(rule)
    return "\n".join([*drawn, balance])


def html(partition: Partition) -> str:
    def cell(rank: int | None, lines: list[str]) -> str:
        # Steps of the golden angle keep the hues of neighbours apart.
        colour = (
            "" if rank is None else f"background:hsl({rank * 137.5 % 360:g},60%,82%);color:#000;"
        )
        return f'<td style="{colour}text-align:center;padding:6px 12px">{"<br>".join(lines)}</td>'

    rows = "".join(f"<tr>{''.join(itertools.starmap(cell, row))}</tr>" for row in _table(partition))
    title, balance = _summary(partition)
    return f"<div>{title}<table>{rows}</table>{balance}</div>"


def in_bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
