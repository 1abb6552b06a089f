"""Limits on groups, dicts and lists inside each other, which could else be walked without end."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node")

DEEPEST = 64
MOST_REPEATS_IN_FILES = 10_000
"""How often in all a file's links may lead to a group or a dataset that has been reached before."""


def check_nesting(
    subject: str,
    root: Node,
    children: Callable[[Node], Iterable[Node]],
    identity: Callable[[Node], Hashable],
    most_repeats: int,
    weight: Callable[[Node], int] = lambda node: 1,
) -> None:
    """Raise if `root` contains itself, is too deep, or reaches the same nodes too often.

    Each node is visited once, however many ways lead to it. A repeat counts with the `weight`
    of every node that it leads to.
    """
    sizes: dict[Hashable, int | None] = {}
    repeats = 0

    def size_of(node: Node, depth: int) -> int:
        nonlocal repeats
        if (key := identity(node)) in sizes:
            if (size := sizes[key]) is None:
                raise ValueError(f"{subject} contains itself, or a part that does. Cut that loop.")
            repeats += size
            if repeats > most_repeats:
                raise ValueError(
                    f"{subject} holds the same parts again over {most_repeats:,} times. "
                    "Keep each part in one place."
                )
            return size
        if depth > DEEPEST:
            raise too_deep(subject)
        sizes[key] = None
        size = weight(node) + sum(size_of(child, depth + 1) for child in children(node))
        sizes[key] = size
        return size

    size_of(root, 0)


def too_deep(subject: str) -> ValueError:
    return ValueError(f"{subject} is nested over {DEEPEST} levels deep. Make it flatter.")
