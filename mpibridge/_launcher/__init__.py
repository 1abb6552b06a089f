"""Starting MPI jobs from plain Python."""

from .job import Job
from .launching import launch

__all__ = ["Job", "launch"]
