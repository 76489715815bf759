"""Make model sets for octa_rt, or freeze it."""

from collections.abc import Sequence
from importlib.util import find_spec

from octa_rt.cli.main import dispatch, parser_of
from octa_rt.core.errors import InputError

_COMMANDS = {
    "published": "export_tools.published.command",
    "train": "export_tools.training.command",
    "train-retina": "export_tools.retina.command",
    "freeze": "export_tools.freeze.command",
}


def main(argv: Sequence[str] | None = None) -> int:
    return dispatch(parser_of("octa-rt-export", __doc__, _COMMANDS), argv)


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f'This command needs {", ".join(missing)}. In the project\'s folder: pip install ".[{extra}]"'
        )
