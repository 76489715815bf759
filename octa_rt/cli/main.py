"""From a 3D OCT angiogram to a measured vessel graph."""

import argparse
import atexit
import gc
import io
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module

from octa_rt.core.errors import InputError
from octa_rt.version import __version__

COMMANDS = (
    "demo",
    "analyze",
    "graph",
    "retina",
    "review",
    "track",
    "compare",
    "watch",
    "worker",
    "bench",
    "doctor",
)


def main(argv: Sequence[str] | None = None) -> int:
    if getattr(sys, "frozen", False):  # The processes of a batch start this program again.
        import_module("multiprocessing").freeze_support()
    if argv is None:
        tune_interpreter()
    return dispatch(command_parser(), argv)


def tune_interpreter() -> None:
    """For a process that is ours alone. A host program's settings are left as they are."""
    gc.set_threshold(20_000)  # The libraries' many objects would be searched for cycles as they load,
    atexit.register(gc.freeze)  # and again, several times, at the exit.
    sys.setswitchinterval(
        0.0005
    )  # Or a thread waits 5 ms after each kernel or write while another runs Python.


def command_parser() -> argparse.ArgumentParser:
    return parser_of("octa-rt", __doc__, {name: f"octa_rt.cli.{name}" for name in COMMANDS})


def parser_of(program: str, description: str, commands: Mapping[str, str]) -> argparse.ArgumentParser:
    """`commands` names modules that have `add_arguments(parser)` and `run(args)`."""
    parser = argparse.ArgumentParser(prog=program, description=description)
    parser.add_argument("--version", action="version", version=f"octa_rt {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module_name in commands.items():
        module = import_module(module_name)
        text = module.__doc__ or ""
        subparser = subparsers.add_parser(name, help=text.partition("\n")[0], description=text)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def dispatch(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    """Run the command that `argv` names. Returns the exit status."""
    # Redirected on Windows, the streams get a code page that lacks µ or the letters of a file's name.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    args = parser.parse_args(argv)
    try:
        return int(args.run(args))
    except (InputError, OSError, MemoryError, ImportError) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print(f"{parser.prog}: interrupted", file=sys.stderr)
        return 1
