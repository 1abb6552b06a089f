"""The CPU that a benchmark runs on, and holding the transforms' kernels to AVX2."""

import importlib
import platform
import re
from pathlib import Path

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_VECTORS = {"+avx512f": "AVX-512", "+avx2": "AVX2", "+avx": "AVX", "+sse2": "SSE2", "+neon": "NEON"}


def _compiler(package):
    return importlib.import_module(f"{package.__name__}.fft._kernels.generated.compiler")


def hold_to_avx2(package):
    """Let the plans that `package` makes from now on use no instruction that came after AVX2."""
    compiler = _compiler(package)
    host = compiler.host()
    if "+avx2" not in host.features.split(","):
        raise SystemExit("This CPU has no AVX2. Leave out --avx2.")
    features = re.sub(r"\+(?=avx512|avx10|evex|amx)", "-", host.features)
    compiler.host = lambda: compiler.target_for(host.triple, host.cpu, features)


def describe(package):
    """The CPU's name, the vectors that the kernels of `package` use, and the caches of a core."""
    host, cpuinfo = _compiler(package).host(), Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    vectors = next((name for f, name in _VECTORS.items() if f in host.features.split(",")), "none")
    caches = [
        f"L{level} {int(size[:-1])} KiB"
        for level, kind, size in (
            [(cache / name).read_text().strip() for name in ("level", "type", "size")]
            for cache in sorted(size.parent for size in _CACHES.glob("index*/size"))
        )
        if kind != "Instruction"
    ]
    name = model[1] if model else platform.machine()
    return (
        f"CPU: {name} ({host.cpu}). Vectors: {vectors}. Caches: {', '.join(caches) or 'unknown'}."
    )
