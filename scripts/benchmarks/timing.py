"""How every benchmark takes and shows its times."""

import functools
import importlib.util
import sys

import mpibridge as mb
from mpibridge._cli.timing import finished, medians

__all__ = ["finished", "medians", "package_in", "show"]


def show(times):
    """Print the first time, which is ours, and the others as multiples of it."""
    (name, ours), *others = times.items()
    mb.print(f"  {name:28}{ours * 1e3:10.2f} ms")
    for name, seconds in others:
        mb.print(f"  {name:28}{seconds * 1e3:10.2f} ms{seconds / ours:7.2f} times ours")
    if others:
        mb.print(f"  lead over the fastest of these: {min(t for _, t in others) / ours:.2f}")


@functools.cache
def package_in(checkout):
    """The mpibridge of another checkout, under a name of its own."""
    spec = importlib.util.spec_from_file_location("other", checkout / "mpibridge" / "__init__.py")
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package
