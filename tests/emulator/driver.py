"""Compiling and launching kernels, under the names of ``cupy_backends.cuda.api.driver``."""

import ctypes
import functools
import itertools
import math
import re

from . import activity, build, elementwise, streams

_MOST_THREADS = 1024
_MOST_SHARED_BYTES = 48 * 2**10
_ALIGNMENT = 16
_Dim3 = ctypes.c_uint * 3


class _Kernel(ctypes.Structure):
    _fields_ = (("call", ctypes.c_void_p), ("parameter_sizes", ctypes.POINTER(ctypes.c_ulong)))


@functools.cache
def _launcher():
    # The libraries of kernels are linked to nothing, and find this one's symbols and libm's.
    path = build.library('#include "launcher.cpp"', "-Wl,--no-as-needed", "-lm")
    return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)


class _Module:
    """The source of some kernels. A kernel is compiled when it first has to run."""

    def __init__(self, source, options):
        self.gpu = streams.current_gpu()
        self.has_barriers = bool(re.search(r"__sync|__shfl", source))
        self.source = source
        self._macros = [option for option in options if option.startswith("-D")]
        source, self.readers = elementwise.generalised(source)
        self._source = re.sub(
            r"extern\s+__shared__\s+(.*?)\s*\b(\w+)\s*\[\s*\]\s*;",
            r"auto* \2 = (\1*) emulator_shared_memory;",
            source,
        )

    def compile(self, name):
        """The kernel that the C++ expression `name` denotes."""
        _launcher()
        entry = f'\nextern "C" const Kernel entry = emulator_describe<{name}>({name});\n'
        library = ctypes.CDLL(build.kernels(self._source + entry, self._macros))
        return _Kernel.in_dll(library, "entry")


class _Function:
    def __init__(self, module, name):
        self.module, self.name = module, name

    @functools.cached_property
    def kernel(self):
        return self.module.compile(self.name)

    @functools.cached_property
    def _sizes(self):
        return list(itertools.takewhile(bool, self.kernel.parameter_sizes))

    def bind(self, grid, block, parameters):
        """The work of one launch. It holds copies of the arguments, which CuPy frees at once."""
        addresses = (ctypes.c_void_p * len(self._sizes)).from_address(parameters or 0)
        copies = []
        for position, (address, size) in enumerate(zip(addresses, self._sizes, strict=True)):
            read = self.module.readers.get(position)
            value = read(address) if read else ctypes.string_at(address, size)
            assert len(value) == size
            # A buffer this large comes from malloc, and so is aligned for any argument.
            copies.append(ctypes.create_string_buffer(value, size + 2 * _ALIGNMENT))
        return functools.partial(self._run, _Dim3(*grid), _Dim3(*block), copies)

    def _run(self, grid, block, copies):
        arguments = (ctypes.c_void_p * len(copies))(*map(ctypes.addressof, copies))
        kernel = ctypes.byref(self.kernel)
        _launcher().emulator_launch(kernel, arguments, grid, block, self.module.has_barriers)


_modules, _functions = {}, {}


def compile_module(source, options=(), *, name_expressions=None, **ignored):
    """In the place of NVRTC. The image that CuPy then loads is only a handle."""
    from cupy.cuda.function import Module

    handle = next(streams.handles)
    _modules[handle] = _Module(source, options)
    module = Module()
    module.load(str(handle).encode())
    module._set_mapping({name: name for name in name_expressions or ()})
    return module


def moduleLoadData(image):
    return int(image)


def sources():
    """The name and the source of each kernel that was loaded, as CuPy would give it to NVRTC."""
    functions = list(_functions.values())
    return {(function.name, function.module.source) for function in functions}


def moduleUnload(module):
    del _modules[module]


def moduleGetFunction(module, name):
    handle = next(streams.handles)
    _functions[handle] = _Function(_modules[module], name)
    return handle


def launchKernel(handle, gx, gy, gz, bx, by, bz, shared_bytes, stream, parameters, extra):
    function, grid, block = _functions[handle], (gx, gy, gz), (bx, by, bz)
    if 0 in grid or max(gy, gz) >= 2**16 or not 0 < math.prod(block) <= _MOST_THREADS:
        raise streams.error("InvalidValue")
    if shared_bytes > _MOST_SHARED_BYTES:
        raise streams.error("InvalidValue")
    work = function.bind(grid, block, parameters) if activity.is_running() else None
    sizes = math.prod(grid + block), math.prod(grid)
    streams.launch(function.name, work, stream, function.module.gpu, *sizes)
