"""The ``mpibridge`` command."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from . import bench, doctor, julia, layout, selftest


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and give its exit status."""
    parser = argparse.ArgumentParser(prog="mpibridge")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in (
        ("doctor", doctor),
        ("selftest", selftest),
        ("layout", layout),
        ("bench", bench),
        ("julia", julia),
    ):
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except (ValueError, RuntimeError) as error:
        parser.exit(1, f"mpibridge: {error}\n")
