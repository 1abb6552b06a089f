"""Files: ordinary ``.npy`` and HDF5, of which each rank reads and writes its own part."""

from ._from_array import from_array
from ._load import load
from ._save import save
from ._series import Series
from ._shard import shard

__all__ = ["Series", "from_array", "load", "save", "shard"]
