"""Talking to Hydra, MPICH's launcher, by its protocol PMI-1.

Hydra overlooks a rank that ends before MPI_Init, and the others then wait in theirs for good.
"""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import struct
from pathlib import Path
from typing import NamedTuple


class Hydra(NamedTuple):
    descriptor: int
    is_intels: bool
    """Intel's answers through all nodes, and fails if the ranks of one have ended."""

    def tell(self, command: str) -> None:
        os.write(self.descriptor, f"cmd={command}\n".encode())

    def ask(self, command: str) -> dict[str, str]:
        self.tell(command)
        answer = b""
        while not answer.endswith(b"\n"):
            answer += os.read(self.descriptor, 1) or b"\n"
        return dict(word.split("=", 1) for word in answer.decode().split() if "=" in word)

    @functools.cache  # noqa: B019  There is only one.
    def job(self) -> str:
        """A name that no other job has."""
        return self.ask("get_my_kvsname").get("kvsname", "")

    def publish(self, name: str, value: int) -> None:
        """Let all ranks of the job find `value`. Of several under one name, the first stays."""
        self.ask(f"publish_name service=mpibridge-{self.job()}-{name} port={value}")

    def look_up(self, name: str) -> int | None:
        value = self.ask(f"lookup_name service=mpibridge-{self.job()}-{name}").get("port", "")
        return int(value) if value.isdigit() else None

    def take_leave(self) -> None:
        """If a rank that has spoken to Hydra ends without this, Hydra kills the other ranks."""
        self.ask("finalize")


def connection() -> Hydra | None:
    """The connection that this process has inherited, if Hydra started it."""
    with contextlib.suppress(KeyError, ValueError, OSError, AttributeError):
        descriptor = int(os.environ["PMI_FD"])
        # A rank's child process inherits the variable, but may have another socket by that number.
        with socket.fromfd(descriptor, socket.AF_UNIX, socket.SOCK_STREAM) as pmi:
            peer = pmi.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        (pid,) = struct.unpack_from("i", peer)
        if Path(f"/proc/{pid}/comm").read_text().startswith("hydra"):
            program = Path(f"/proc/{pid}/exe").readlink()
            return Hydra(descriptor, program.with_name("hydra_bstrap_proxy").exists())
    return None
