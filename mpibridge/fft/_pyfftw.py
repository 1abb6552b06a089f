"""Loading pyFFTW."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.util
import sys
from typing import Any

_NAME = "pyfftw.pyfftw"


@functools.cache
def core() -> Any:
    """pyFFTW's compiled module, which has its plans and its wisdom.

    The package around it imports SciPy and Dask where they are installed. On every rank, that would
    take several times as long as planning from the cache.
    """
    package = None if _NAME in sys.modules else importlib.util.find_spec("pyfftw")
    folders = package and package.submodule_search_locations
    spec = importlib.machinery.PathFinder.find_spec(_NAME, folders) if folders else None
    if not (spec and spec.loader):
        return importlib.import_module("pyfftw")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(_NAME, None)  # So that importing the package binds it as usual.
    return module
