"""The values that arguments such as ``device`` and ``norm`` take, for type checkers and checks."""

from typing import Literal

Device = Literal["cpu", "gpu"]
"""Where a block lies."""

DeviceChoice = Literal[Device, "auto"]
"""Where a caller asks for it to lie."""

Norm = Literal["backward", "ortho", "forward"]
EngineName = Literal["native", "julia"]
Effort = Literal["estimate", "measure", "patient", "exhaustive"]
Dealias = Literal["2/3", "3/2"]
KindName = Literal["fft", "dct1", "dct2", "dct3", "dct4", "dst1", "dst2", "dst3", "dst4"]
TrigType = Literal[1, 2, 3, 4]

Extent = Literal["full", "same", "valid"]
"""How much of a convolution is returned."""

Boundary = Literal[
    "reflect", "mirror", "nearest", "wrap", "constant", "grid-mirror", "grid-wrap", "grid-constant"
]
"""How `map_overlap` continues an array past its ends, in the words of `scipy.ndimage`."""

Policy = Literal["auto", "file", "data", "off"]
"""How `shard` shares out rows."""

Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
Order = Literal["C", "F", "A", "K"]
IndexMode = Literal["raise", "wrap", "clip"]
SortKind = Literal["quicksort", "mergesort", "heapsort", "stable"]
