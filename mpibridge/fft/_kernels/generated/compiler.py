"""LLVM: what this machine is, turning a function into machine code, and loading that."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import threading
from pathlib import Path
from typing import NamedTuple

import llvmlite
from llvmlite import binding

from .records import Function, Target

_lock = threading.RLock()
"""LLVM's context serves one thread at a time."""


class Loaded(NamedTuple):
    address: int
    scratch_bytes: int


def target_for(triple: str, cpu: str, features: str) -> Target:
    """The vector width and the largest butterfly for a CPU.

    With 32 registers of 64 bytes a butterfly can have 12 points.
    Every other CPU gets vectors of 32 bytes, so that a complex one fills a cache line. That makes
    16 registers with AVX2, and 16 pairs of them with NEON.
    """
    if "+avx512f" in features.split(","):
        return Target(triple, cpu, features, 64, 12)
    return Target(triple, cpu, features, 32, 10)


@functools.cache
def host() -> Target:
    """This machine's CPU. `OSError` means that a process may not run code of its making."""
    binding.check_jit_execution()
    features = binding.get_host_cpu_features().flatten()
    return target_for(binding.get_process_triple(), binding.get_host_cpu_name(), features)


@functools.cache
def _generator() -> str:
    """A digest of all that decides the machine code of a function for a target."""
    here = Path(__file__).parent
    sources = [*sorted(here.glob("*.py")), here.parent.parent / "_kinds.py"]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
    return f"{llvmlite.__version__} {digest}"


@functools.cache
def name_of(function: Function, target: Target) -> str:
    """The function's symbol, which also names its machine code in the cache."""
    return "fft_" + hashlib.sha256(repr((function, target, _generator())).encode()).hexdigest()[:32]


def _machine(target: Target) -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


def compile_function(function: Function, target: Target) -> bytes:
    """An object file. The generator leaves LLVM's optimiser nothing to do, so that is not run."""
    from . import sweeps  # A job that finds all its code in the cache need not load the generator.

    text = sweeps.text(function, name_of(function, target), target)
    with _lock:
        return bytes(_machine(target).emit_object(binding.parse_assembly(text)))


@functools.cache
def _linker() -> binding.ExecutionEngine:
    # llvmlite's memory manager keeps code and constants as close as the small code model needs.
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(host()), use_lmm=True)


def load(name: str, machine_code: bytes) -> Loaded:
    """Make an object file's function callable, for as long as the process lives."""
    with _lock:
        linker = _linker()
        linker.add_object_file(binding.ObjectFileRef.from_data(machine_code))
        linker.finalize_object()
        scratch = ctypes.c_int64.from_address(linker.get_global_value_address(f"{name}_scratch"))
        return Loaded(linker.get_function_address(name), scratch.value)
