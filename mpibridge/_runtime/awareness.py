"""Whether the MPI library that mpi4py has loaded is CUDA-aware, and how we know."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .. import _device
from .._base import settings
from .._device import choosing
from .libraries import symbols

LATE_COST = (
    "MPI was started before mpibridge made this rank's CUDA context. Unless the program had made "
    "one, Open MPI 5 has dropped smcuda, its transport between the GPUs of a node, and their "
    "messages go through host memory, which is right but slower."
)
LATE_REMEDY = "Import cupy and then mpibridge before mpi4py.MPI, with MPIBRIDGE_DEVICE not cpu."

_UCX_CUDA = 1 << 1
_ipc_has_failed = False


@dataclass(frozen=True)
class CudaAwareness:
    """Whether MPI takes GPU memory. It is true only if `supported` is. Not collective."""

    supported: bool | None
    """None if the library gives no evidence either way."""
    reason: str

    def __bool__(self) -> bool:
        return self.supported is True


def awareness() -> CudaAwareness:
    """The verdict for this process, in which MPI has started."""
    override = settings.choice("CUDA_AWARE", "")
    if override:
        verdict = CudaAwareness(override == "1", f"MPIBRIDGE_CUDA_AWARE is {override}.")
    else:
        verdict = _detected()
    if choosing.chosen_after_mpi():
        return CudaAwareness(verdict.supported, f"{verdict.reason} {LATE_COST} {LATE_REMEDY}")
    return verdict


@functools.cache
def _detected() -> CudaAwareness:
    from mpi4py import MPI

    return judge(MPI.Get_library_version(), symbols(), os.environ)


def judge(banner: str, lib: ctypes.CDLL, env: Mapping[str, str]) -> CudaAwareness:
    """Judge by the library's description of itself, its symbols and its variables."""
    # The relatives of MPICH come before it, because their banners name it too.
    for pattern, judge_vendor in (
        (r"CRAY MPICH", _cray),
        (r"Intel\(R\) MPI", _intel),
        (r"MVAPICH", _mvapich),
        (r"ParaStation", _parastation),
        (r"Open MPI", _open_mpi),
        (r"MPICH Version", _mpich),
    ):
        if re.search(pattern, banner, re.IGNORECASE):
            supported, reason = judge_vendor(banner, lib, env)
            if supported and (doubt := _ucx_lacks_cuda(lib) or _gpus_are_walled_off(env)):
                return CudaAwareness(doubt[0], f"{reason} {doubt[1]}")
            return CudaAwareness(supported, reason)
    name = banner.strip("\0 \n").partition("\n")[0]
    return CudaAwareness(None, f"There is no known way to ask this MPI ({name}).")


Verdict = tuple[bool | None, str]


def _major(banner: str) -> int:
    found = re.search(r"(\d+)\.\d", banner)
    return int(found[1]) if found else 0


def _on(env: Mapping[str, str], name: str) -> bool:
    return env.get(name, "").strip().lower() in ("1", "yes", "true", "on", "enable")


def _open_mpi(banner: str, lib: ctypes.CDLL, env: Mapping[str, str]) -> Verdict:
    if not hasattr(lib, "MPIX_Query_cuda_support"):
        return None, "The library calls itself Open MPI, but has no MPIX_Query_cuda_support."
    answer = lib.MPIX_Query_cuda_support()
    if _major(banner) >= 5:  # The answer is whether this run selected the CUDA accelerator.
        if answer:
            return True, "Open MPI's MPIX_Query_cuda_support says that this run supports CUDA."
        return False, (
            "Open MPI's MPIX_Query_cuda_support says no: it was built without CUDA, found no GPU, "
            "or has CUDA switched off. conda-forge's needs OMPI_MCA_opal_cuda_support=true."
        )
    if not answer:
        return False, "Open MPI's MPIX_Query_cuda_support says that it was built without CUDA."
    # Before version 5 the answer is only about the build. The variable holds the setting, whether
    # it came from a file, the environment or the command line.
    try:
        enabled = ctypes.c_bool.in_dll(lib, "opal_cuda_support").value
    except ValueError:
        return None, "Open MPI was built with CUDA, but does not show whether that is switched on."
    if enabled:
        return True, "Open MPI was built with CUDA, and opal_cuda_support is on."
    return False, (
        "Open MPI was built with CUDA, but opal_cuda_support is off. "
        "It needs OMPI_MCA_opal_cuda_support=true and a CUDA driver."
    )


class _Component(ctypes.Structure):
    """The start of Open MPI's mca_base_component_t, as it has been since version 2."""

    _fields_ = (
        ("versions", ctypes.c_char * 40),
        ("framework", ctypes.c_char * 32),
        ("framework_version", ctypes.c_int * 3),
        ("name", ctypes.c_char * 64),
    )


def _ucx_lacks_cuda(lib: ctypes.CDLL) -> Verdict | None:
    """Open MPI's answer is about itself alone. If UCX carries its messages, UCX must be asked."""
    if not hasattr(lib, "mca_pml_base_selected_component"):
        return None
    carrier = _Component.in_dll(lib, "mca_pml_base_selected_component")
    if (carrier.framework, carrier.name) != (b"pml", b"ucx"):
        return None
    if (kinds := ucx_memory_kinds()) is None:
        return None, "But UCX carries its messages, and does not say whether it takes GPU memory."
    if kinds & _UCX_CUDA:
        return None
    return False, (
        "But UCX carries its messages, and was built without CUDA or has it switched off. "
        "Add cuda to UCX_TLS, load a UCX with CUDA, or set OMPI_MCA_pml=ob1."
    )


def ucx_memory_kinds() -> int | None:
    """A bit for each kind of memory that the loaded UCX takes, with Open MPI's settings for it."""
    try:
        ucp = ctypes.CDLL("libucp.so.0", os.RTLD_NOLOAD)
    except OSError:
        return None
    config, context = ctypes.c_void_p(), ctypes.c_void_p()
    if ucp.ucp_config_read(b"MPI", None, ctypes.byref(config)):
        return None
    # Each structure begins with a mask of the fields that count. We give the features, of which
    # we want tagged messages, and ask for the fourth word, which UCX has had since version 1.10.
    parameters, attributes = (ctypes.c_uint64 * 32)(1, 1), (ctypes.c_uint64 * 32)(4)
    failed = ucp.ucp_init_version(1, 10, parameters, config, ctypes.byref(context))
    ucp.ucp_config_release(config)
    if not failed:
        ucp.ucp_context_query(context, attributes)
        ucp.ucp_cleanup(context)
    return attributes[3] or None


def _gpus_are_walled_off(env: Mapping[str, str]) -> Verdict | None:
    """Slurm then hides a rank's GPU from the others, and an MPI that tries CUDA IPC aborts."""
    per_task, launch = env.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2], settings.launch()
    if not (per_task.isdigit() and launch and launch.local_size > 1):
        return None
    if choosing.gpus().visible > int(per_task):
        return None
    return None, (
        "But Slurm's --gpus-per-task may keep it from reaching the node's other GPUs. "
        "Use --gpus-per-node, or add --gpu-bind=none."
    )


def probe_ipc(allgather: Callable[[Any], list[Any]]) -> bool:
    """Whether each rank can open the GPU memory of the others on its node. Collective.

    A CUDA-aware MPI does the same for their messages, and aborts the job if it cannot.
    """
    global _ipc_has_failed
    runtime, node = _device.cupy().cuda.runtime, socket.gethostname()
    memory, handle, works = 0, None, True
    with contextlib.suppress(runtime.CUDARuntimeError):
        memory = runtime.malloc(2**21)  # A smaller one would share its handle with others.
        handle = runtime.ipcGetMemHandle(memory)
    handles = [theirs for where, theirs in allgather((node, handle)) if where == node]
    handles.remove(handle)
    try:
        for theirs in filter(None, handles):
            runtime.ipcCloseMemHandle(runtime.ipcOpenMemHandle(theirs))
    except runtime.CUDARuntimeError:
        works = False
    works = all(allgather(works and all(handles)))
    runtime.free(memory)
    _ipc_has_failed |= not works
    return works


def ipc_has_failed() -> bool:
    """Whether `probe_ipc` has failed on any communicator of this process."""
    return _ipc_has_failed


def _query(lib: ctypes.CDLL) -> bool | None:
    answer, cuda = ctypes.c_int(), 0
    if not hasattr(lib, "MPIX_GPU_query_support"):
        return None
    return None if lib.MPIX_GPU_query_support(cuda, ctypes.byref(answer)) else bool(answer.value)


def _mpich(banner: str, lib: ctypes.CDLL, env: Mapping[str, str]) -> Verdict:
    if _major(banner) < 4:
        return None, "MPICH before version 4 is not asked, because that can abort the job."
    answer = _query(lib)
    if answer is None:
        return None, "This MPICH does not answer MPIX_GPU_query_support."
    if answer:
        return True, "MPICH's MPIX_GPU_query_support says that this run supports CUDA."
    return False, (
        "MPICH's MPIX_GPU_query_support says no: it was built without CUDA, found no GPU, "
        "or has MPIR_CVAR_ENABLE_GPU=0."
    )


def _cray(banner: str, lib: ctypes.CDLL, env: Mapping[str, str]) -> Verdict:
    # With the variable set, MPI_Init fails unless the GPU transport library is linked.
    if _on(env, "MPICH_GPU_SUPPORT_ENABLED"):
        return True, "Cray MPICH has started with MPICH_GPU_SUPPORT_ENABLED=1."
    return False, (
        "Cray MPICH needs MPICH_GPU_SUPPORT_ENABLED=1, and an mpi4py linked to libmpi_gtl_cuda."
    )


def _intel(banner: str, lib: ctypes.CDLL, env: Mapping[str, str]) -> Verdict:
    if env.get("I_MPI_OFFLOAD", "0").strip() in ("", "0"):
        return False, "Intel MPI takes GPU memory only with I_MPI_OFFLOAD=1."
    version = re.search(r"(20\d\d)\.(\d+)", banner)
    recent = version is not None and (int(version[1]), int(version[2])) >= (2021, 14)
    if recent and env.get("I_MPI_OFFLOAD_MODE", "").lower() == "cuda":
        return True, "Intel MPI runs with I_MPI_OFFLOAD on and I_MPI_OFFLOAD_MODE=cuda."
    return None, (
        "Intel MPI has I_MPI_OFFLOAD on, but that may mean Intel's own GPUs only. "
        "With version 2021.14 or later, set I_MPI_OFFLOAD_MODE=cuda."
    )


def _built_with_cuda(banner: str) -> bool:
    return re.search(r"--(enable|with)-cuda(?![-\w]|=no)", banner) is not None


def _mvapich(banner: str, lib: ctypes.CDLL, env: Mapping[str, str]) -> Verdict:
    if env.get("MVP_ENABLE_GPU", "").strip() == "0":
        return False, "MVAPICH runs with MVP_ENABLE_GPU=0."
    if _major(banner) >= 4 and (answer := _query(lib)) is not None:
        return answer, f"MVAPICH's MPIX_GPU_query_support says {'yes' if answer else 'no'}."
    names = ("MV2_USE_CUDA",) if _major(banner) < 3 else ("MVP_ENABLE_GPU", "MVP_USE_CUDA")
    if not any(_on(env, name) for name in names):
        return (False if _major(banner) < 3 else None), f"MVAPICH runs without {names[0]}=1."
    if _built_with_cuda(banner):
        return True, f"MVAPICH was built with CUDA, and {names[0]} is on."
    return None, f"{names[0]} is on, but nothing shows that this MVAPICH was built with CUDA."


def _parastation(banner: str, lib: ctypes.CDLL, env: Mapping[str, str]) -> Verdict:
    if not _on(env, "PSP_CUDA"):
        return False, "ParaStation MPI takes GPU memory only with PSP_CUDA=1."
    if not hasattr(lib, "MPIX_Query_cuda_support"):
        return None, "PSP_CUDA is on, but this ParaStation MPI has no MPIX_Query_cuda_support."
    answer = bool(lib.MPIX_Query_cuda_support())
    return answer, f"PSP_CUDA is on, and MPIX_Query_cuda_support says {'yes' if answer else 'no'}."
