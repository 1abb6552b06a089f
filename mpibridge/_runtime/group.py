"""The private communicator that arrays talk on, and how its ranks agree on a call."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import re
import sys
import time
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Protocol

from .._base import settings
from .._base.warnings import are_errors, warn
from .._device import choosing
from . import absence
from .aborting import abort
from .awareness import awareness, probe_ipc
from .digest import NOTICE_TAG, Digest, by_value, fingerprint, whereabouts
from .lock import RACE, CallLock
from .network import eager_bytes
from .waiting import OnDelay, wait
from .wrapped import unwrapped

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Request

groups: list[Group] = []
"""Every group whose communicator is not freed yet."""


OUT_OF_STEP = (
    "Every rank must make each assignment, each write through a slice of a split axis, each "
    "operation on shifted slices, and each call of a plan or a halo, with the same indices. "
    "MPIBRIDGE_CHECK=1 finds the first line where they differ."
)


ORIGIN = "made after call "
"""With a number, the part of a note that tells whether the ranks pass the same array."""


class Deserted(RuntimeError):
    """Another rank has left a window by an error, and is no longer in step with this one."""

    def __init__(self, message: str, rank: int = 0) -> None:
        super().__init__(message)
        self.rank = rank


class RunningCall(Protocol):
    name: str
    thread: int


class Group:
    """A duplicate of a user's communicator. Making one is collective."""

    _comm: Intracomm
    _closed: bool

    def __init__(self, users: Intracomm) -> None:
        from mpi4py import MPI

        for group in [group for group in groups if group._closed and group.all_left()]:
            groups.remove(group)
            group._comm.Free()
        self._comm, request = unwrapped(users).Idup()
        wait([request], absence.watching(users))
        self.rank, self.size = users.rank, users.size
        self._max = MPI.MAX
        self._closed = False
        self._farewell: tuple[Request, array[int], array[int]] | None = None
        groups.append(self)
        self._aware = bool(awareness())
        self._refusal = ""
        self._unanswered: list[tuple[Request, array[int], array[int]]] = []
        self.lock = CallLock(self.size == 1, self._end_after_race)
        self.call: RunningCall | None = None
        self.has_agreed = False
        """The outermost collective call that is under way, and whether the ranks agree on it."""
        self.transport = "mpi"
        """``MPIBRIDGE_TRANSPORT`` at the last agreement, so that it is the same on all ranks."""
        self.desertions = 0
        self.abandoned: list[Callable[[], None]] = []
        """Collective calls that free what an error has left behind, the same on every rank."""
        self.digest = Digest()
        mine = self._aware, are_errors(), os.urandom(8), MPI.Get_processor_name(), eager_bytes()
        aware, checks, names, hosts, eager = zip(*self.allgather(mine), strict=True)
        numbers: dict[str, int] = {}
        self.nodes = tuple(numbers.setdefault(host, len(numbers)) for host in hosts)
        """For each rank, the number of the node that it runs on."""
        self.spans_nodes = len(numbers) > 1
        self.eager_bytes: int = min(eager)
        self.digest.communicator = names[0]
        self._may_probe_ipc = all(aware) and self.size > 1
        self._direct = all(aware) and not self._may_probe_ipc
        self.checks = any(checks)
        """Whether ``MPIBRIDGE_CHECK=1``, under which calls compare notes that otherwise do not."""
        # To a part of the job, a GPU that another part uses would look idle.
        self._may_check_gpus = 1 < self.size == MPI.COMM_WORLD.size

    @property
    def direct(self) -> bool:
        """Whether GPU memory goes straight to MPI, which all ranks must find to be safe."""
        if bool(awareness()) != self._aware:
            raise RuntimeError(
                "MPIBRIDGE_CUDA_AWARE has changed too late: this communicator's ranks have agreed "
                "on the old value. Set it before the first layout is made."
            )
        return self._direct

    @property
    def is_closed(self) -> bool:
        return self._closed

    @property
    def comm(self) -> Intracomm:
        if self._closed or self._refusal:
            raise RuntimeError(
                self._refusal
                or "this layout's communicator has been freed, or MPI has been finalized. "
                "Keep it alive for as long as its arrays and plans are in use."
            )
        return self._comm

    def staggered(self, peers: Iterable[int]) -> list[int]:
        """From the next rank on, so that the ranks do not all turn to the same peer at once."""
        return sorted(peers, key=lambda peer: (peer - self.rank) % self.size)

    def allgather(self, value: Any) -> list[Any]:
        """Every rank's `value`, which should be small."""
        mine = pickle.dumps(value)
        size, sizes = array("q", [len(mine)]), array("q", [0] * self.size)
        wait([self.comm.Iallgather(size, sizes)])
        everyone = bytearray(sum(sizes))
        wait([self.comm.Iallgatherv(mine, [everyone, list(sizes)])])
        edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
        return [pickle.loads(everyone[start:stop]) for start, stop in edges]

    @contextlib.contextmanager
    def agreeing(self, step: str) -> Iterator[dict[str, object]]:
        """Run a step that may fail on only some ranks, and then fail on every rank or on none.

        The body must not communicate. It may write notes into the dict that it is given.
        """
        notes: dict[str, object] = {}
        try:
            yield notes
        except Exception as error:
            self.agree(step, notes, error)
            raise
        self.agree(step, notes, None)

    def agree(self, call: str, notes: dict[str, object], error: Exception | None) -> None:
        """Raise on every rank if any has an `error`, or if the calls or the notes differ.

        When all is well, this costs one reduction of a few integers. The first call that notes the
        device "gpu" also looks at how the ranks share their GPUs.
        """
        comm = self.comm
        if self.size == 1:
            return
        transport = settings.raw("TRANSPORT")
        compared = {name: by_value(note) for name, note in notes.items()}
        with self.lock:
            self._compare(comm, call, compared | {"MPIBRIDGE_TRANSPORT": transport}, error)
        self.transport = settings.choice("TRANSPORT", "MPIBRIDGE_TRANSPORT", transport)
        if self._may_probe_ipc and notes.get("device") == "gpu":
            self._may_probe_ipc, self._direct = False, probe_ipc(self.allgather)
        if self._may_check_gpus and notes.get("device") == "gpu":
            self._may_check_gpus = False
            if complaint := choosing.crowding(self.allgather(choosing.rank_gpu())):
                warn(complaint)

    def on_delay(self, peers: set[int]) -> OnDelay:
        """What to do during a long wait for the messages of `peers`."""

        def compare_digests() -> None:
            call = self.call.name if self.call else "a move"
            self.digest.tell(self._comm, peers, call)
            peers.clear()  # Once is enough.
            self._end_if_contradicted(call, is_agreeing=False)

        return compare_digests

    def _end_if_contradicted(self, call: str, is_agreeing: bool) -> None:
        self.digest.listen(self._comm)
        if notice := self.digest.contradiction(is_agreeing):
            abort(
                f"waits {whereabouts(call)}, but rank {notice.rank} of that communicator waits "
                f"{notice.whereabouts}, and they are out of step. {OUT_OF_STEP}"
            )

    def _compare(
        self, comm: Intracomm, call: str, notes: dict[str, object], error: Exception | None
    ) -> None:
        request, _, ballot = self._vote(comm, error is not None, fingerprint(call, notes))
        wait([request], lambda: self._end_if_contradicted(call, is_agreeing=True))
        self.digest.restart()
        failed, highest, lowest, leaver, deserter, raced, *_ = ballot
        if raced:
            self._refusal = RACE
            raise RuntimeError(RACE) from error
        if deserter:
            self.desertions += 1
            message = f"rank {deserter - 1} has left a window by an error, without calling {call}."
            raise Deserted(message, deserter - 1) from error
        if leaver:
            raise RuntimeError(
                f"rank {leaver - 1} has finished without calling {call}, which is collective. "
                "Every rank must make the call."
            ) from error
        if failed or highest != -lowest:
            raise self._verdict(call, notes, error)
        if Digest.differs(ballot):
            raise RuntimeError(
                f"the ranks are out of step before {call}: since their last reduction they have "
                f"not made the same calls. {OUT_OF_STEP}"
            )

    def desert(self, patience: float) -> None:
        """Make the others' next agreement fail, and wait so many seconds for them to get there.

        They may be in an MPI call of the user's, so waiting for longer could hang the job.
        """
        request, *_ = vote = self._vote(self.comm, True, 0, deserting=True)
        self.digest.restart()
        self._unanswered.append(vote)
        deadline = time.monotonic() + patience
        while not request.Test() and time.monotonic() < deadline:
            time.sleep(0.001)
        self._unanswered = [vote for vote in self._unanswered if vote[0]]

    def free_abandoned(self) -> None:
        """Free what errors left behind. Call it only after an agreement, or once all have left."""
        while self.abandoned:
            self.abandoned.pop()()

    def _end_after_race(self) -> None:
        if not self._refusal:
            self._refusal = RACE
            self._unanswered.append(self._vote(self._comm, True, 0, raced=True))

    def _after_fork(self) -> None:
        self.lock = CallLock(self.size == 1, self._end_after_race)  # A fork has no other thread.
        self.call, self.has_agreed = None, False
        if self.size > 1:
            self._refusal = (
                "this process was forked from a rank, and MPI does not know it. Make collective "
                "calls in the rank itself, and give the child .local or .gather()."
            )

    def _vote(
        self,
        comm: Intracomm,
        failed: bool,
        notes: int,
        leaving: bool = False,
        deserting: bool = False,
        raced: bool = False,
    ) -> tuple[Request, array[int], array[int]]:
        """Start the reduction that ends an agreement. Give its request, input and output.

        It takes maxima, so sending both a number and its negative shows whether all are equal.
        """
        who = self.rank + 1
        flags = who * leaving, who * deserting, raced
        mine = array("q", [failed, notes, -notes, *flags, *self.digest.ballot()])
        ballot = array("q", mine)
        return comm.Iallreduce(mine, ballot, self._max), mine, ballot

    def _verdict(self, call: str, notes: dict[str, object], error: Exception | None) -> Exception:
        """The error that every rank raises, once it is known that something is wrong."""
        problem: tuple[type[Exception], str, tuple[object, ...]] | None
        problem = None if error is None else (_builtin_kind(error), str(error), ())
        if isinstance(error, OSError) and error.errno is not None:
            code = (error.errno, error.filename, error.filename2)
            problem = (_builtin_kind(error), error.strerror or str(error), code)
        reports = self.allgather((call, {k: repr(v) for k, v in notes.items()}, problem))
        first_call, first_notes, _ = reports[0]
        for rank, (their_call, _, _) in enumerate(reports):
            if their_call != first_call:
                return RuntimeError(
                    f"rank 0 called {first_call} while rank {rank} called {their_call}. "
                    "Every rank must make the same collective calls in the same order."
                )
        for rank, (_, _, theirs) in enumerate(reports):
            if theirs is not None:
                kind, message, code = theirs
                if error is not None and theirs == problem:
                    return error
                message = f"{message} (seen by rank {rank} in {call})"
                failed = {node for node, (*_, p) in zip(self.nodes, reports, strict=True) if p}
                if kind is FileNotFoundError and failed < set(self.nodes):
                    message += ". Other nodes have it, so use a folder that all nodes share"
                shared: Exception = kind(message)
                if code:
                    number, filename, filename2 = code
                    shared = kind(number, message, filename, None, filename2)
                shared.__cause__ = error
                return shared
        rank, theirs = next((r, n) for r, (_, n, _) in enumerate(reports) if n != first_notes)
        name = next(k for k in first_notes | theirs if first_notes.get(k) != theirs.get(k))
        if len({re.sub(ORIGIN + r"\d+", "", n.get(name, "")) for n in (first_notes, theirs)}) == 1:
            return ValueError(
                f"{call}: rank 0 and rank {rank} pass parts of different arrays. If you loop over "
                "a set of names, whose order differs between ranks, loop over sorted(names)."
            )
        return ValueError(
            f"{call}: {name} differs between ranks: {first_notes.get(name)} on rank 0, but "
            f"{theirs.get(name)} on rank {rank}. Pass the same on every rank."
        )

    def leave(self) -> None:
        """Cast a last vote, so that a rank which expects another call of us gets an error."""
        if self._farewell is None:
            self._farewell = self._vote(self._comm, False, -1, leaving=True)

    def close(self) -> None:
        """Leave for good. The duplicate is freed later, once every rank has done the same."""
        if not self._closed:
            self.leave()
        self._closed = True

    def finalized(self) -> None:
        """Refuse all further use, with no MPI call."""
        self._closed = True

    def all_left(self) -> bool:
        """After `leave`: whether every rank is known to have left too."""
        assert self._farewell is not None
        request, _, ballot = self._farewell
        self.digest.listen(self._comm)  # No notice is to be left over.
        return request.Test() and ballot[1] == -1

    def left_out_of_step(self) -> bool:
        """Once all have left: whether their last calls differed."""
        assert self._farewell is not None
        return Digest.differs(self._farewell[2]) and not self._refusal

    def is_awaited(self) -> bool:
        """After `leave`: whether some rank has gone on to a call that needs this one."""
        assert self._farewell is not None
        if not all(request.Test() for request, *_ in self._unanswered):
            return True
        request, _, ballot = self._farewell
        if request.Test():
            return ballot[1] != -1
        status = sys.modules["mpi4py.MPI"].Status()
        return self._comm.Iprobe(status=status) and status.tag != NOTICE_TAG


def _after_fork() -> None:
    for group in groups:
        group._after_fork()


os.register_at_fork(after_in_child=_after_fork)


def _builtin_kind(error: Exception) -> type[Exception]:
    """The closest class of `error` that every rank knows, and can make from a message alone."""
    for kind in type(error).__mro__:
        is_known = kind.__module__ in ("builtins", "numpy.linalg")
        if is_known and kind is not Exception and issubclass(kind, Exception):
            with contextlib.suppress(TypeError):
                kind("")
                return kind
    return RuntimeError
