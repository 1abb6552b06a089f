"""Which rank counts and devices a test runs on. The emulator is slow, so it gets the fewest."""

BEST_COUNTS = (3, 2, 4)
"""Three ranks have uneven blocks, and one rank with two neighbours."""


def _case(item):
    """The backend and the rank count of this run of a test, and all rank counts of that test."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    marker = item.get_closest_marker("ranks")
    counts = marker.args if marker else (None,)
    return parameters.get("backend"), parameters.get("_mpibridge_ranks"), counts


def _backends(item):
    marker = item.get_closest_marker("backends")
    return marker.args if marker else ("cpu", "staged", "direct")


def _best(counts):
    return next((count for count in BEST_COUNTS if count in counts), counts[0])


def is_in_sweep(item):
    """The direct path differs from the staged one only in how a message leaves a GPU."""
    backend, ranks, counts = _case(item)
    if backend == "direct":
        return ranks == _best(counts)
    return not (backend == "staged" and len(counts) == 5 and ranks in (2, 6))


def is_quick(item):
    """One rank count, and the first backend alone."""
    backend, ranks, counts = _case(item)
    is_first = backend in (None, "julia", _backends(item)[0])
    return is_first and ranks == _best(counts) and not item.get_closest_marker("sweep")
