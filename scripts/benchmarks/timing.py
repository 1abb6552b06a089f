"""How every benchmark takes and shows its times."""

import mpibridge as mb
from mpibridge._cli.timing import finished, medians

__all__ = ["finished", "medians", "show"]


def show(times):
    """Print the first time, which is ours, and the others as multiples of it."""
    (name, ours), *others = times.items()
    mb.print(f"  {name:28}{ours * 1e3:10.2f} ms")
    for name, seconds in others:
        mb.print(f"  {name:28}{seconds * 1e3:10.2f} ms{seconds / ours:7.2f} times ours")
    if others:
        mb.print(f"  lead over the fastest of these: {min(t for _, t in others) / ours:.2f}")
