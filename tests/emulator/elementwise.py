"""One compiled elementwise kernel for arrays of two to four axes, contiguous or not.

CuPy writes a kernel for each such case, and they would be most of what g++ compiles. They differ
only in the types of their parameters, and all go by the arrays' strides. So one serves them all,
if each array gets leading axes of length 1.
"""

import ctypes
import functools
import re
import struct

_MOST_AXES = 4
_SIGNATURE = re.compile(r"__global__ void \w+\(([^()]*, CIndexer<(\d+), \d> _ind)\) \{")
_COMMA_BETWEEN_PARAMETERS = re.compile(r", (?!\d)")
_PLAIN_USES = re.compile(r"_raw_\w+\[_ind\.get\(\)\]|_ind\.set\(i\)|_ind\.size\(\)")


def generalised(source):
    """The source to compile, and by position a function that reads each argument that changes."""
    found = _SIGNATURE.search(source)
    if not found or not 1 <= (ndim := int(found[2])) <= _MOST_AXES:
        return source, {}
    if re.search(r"\b_ind\b|\b_raw_", _PLAIN_USES.sub("", source[found.end() :])):
        return source, {}  # It could tell how many axes there are.
    axes = 1 if ndim == 1 else _MOST_AXES  # Long arrays have one axis, and more would slow them.
    *operands, indexer = _COMMA_BETWEEN_PARAMETERS.split(found[1])
    readers = {len(operands): functools.partial(_read_indexer, ndim, axes - ndim)}
    for position, operand in enumerate(operands):
        general, is_array = re.subn(rf", {ndim}, \d, (\d> _raw_)", rf", {axes}, 0, \1", operand)
        if is_array:
            operands[position] = general
            readers[position] = functools.partial(_read_array, ndim, axes - ndim)
    parameters = ", ".join([*operands, indexer.replace(f"<{ndim},", f"<{axes},")])
    return source.replace(found[1], parameters), readers


def _read_array(ndim, added, address):
    data, size, *rest = (ctypes.c_long * (2 + 2 * ndim)).from_address(address)
    shape, strides = rest[:ndim], rest[ndim:]
    return _packed(data, size, *[1] * added, *shape, *[0] * added, *strides)


def _read_indexer(ndim, added, address):
    size, *shape = (ctypes.c_long * (1 + ndim)).from_address(address)
    return _packed(size, *[1] * added, *shape, *[0] * (added + ndim))


def _packed(*numbers):
    return struct.pack(f"{len(numbers)}l", *numbers)
