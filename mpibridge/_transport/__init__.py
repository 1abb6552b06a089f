"""How data reaches other ranks: through shared memory on a node, or else as messages."""

from .choice import SHARED_FROM, Choice, choose, obstacle, takes_all_ranks
from .memory import Memory
from .messages import Transfer, allgather
from .mover import Mover, Task, move_into, moved, run
from .transport import Transport

__all__ = [
    "SHARED_FROM",
    "Choice",
    "Memory",
    "Mover",
    "Task",
    "Transfer",
    "Transport",
    "allgather",
    "choose",
    "move_into",
    "moved",
    "obstacle",
    "run",
    "takes_all_ranks",
]
