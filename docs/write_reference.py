"""Write the reference pages from the code: `python -m docs.write_reference`. A test keeps them up to date."""

import argparse
import ast
import dataclasses
import inspect
import itertools
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import octa_rt
from octa_rt.cli.main import COMMANDS
from octa_rt.core.kind import Kind
from octa_rt.core.retina_settings import RetinaSettings
from octa_rt.core.settings import Settings
from octa_rt.graph.vessel_graph import VesselGraph
from octa_rt.io.options import ReadOptions
from octa_rt.measure.catalogue import MEASURES
from octa_rt.measure.retina.sectors import SECTORS
from octa_rt.measure.stalls import Stalls
from octa_rt.pipelines.acquisition import Acquisition
from octa_rt.study.compare.study import Comparison

FOLDER = Path(__file__).with_name("reference")

_NOTICE = "<!-- Written by `python -m docs.write_reference`. Change the code, not this page. -->"
_KINDS = {
    Kind.CORTEX: "cortex",
    Kind.MASK: "mask",
    Kind.RETINA: "retina",
    Kind.EN_FACE: "en face",
    Kind.CHORIOCAPILLARIS: "choriocapillaris",
}


def pages() -> dict[str, str]:
    """Each page's text by its file's name."""
    parts = {"commands.md": _commands(), "python.md": _python(), "measures.md": _measures()}
    return {name: "\n\n".join([_NOTICE, *filter(None, blocks)]) + "\n" for name, blocks in parts.items()}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    return (
        "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells))
        if cells
        else ""
    )


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "A command exits with 0 when it is done, with 2 if an input or an option cannot be used, and with 1 for any "
        "other failure. An option means the same in every command, so each is described where it first appears."
    )
    described = set()
    for name in COMMANDS:
        module, parser = import_module(f"octa_rt.cli.{name}"), argparse.ArgumentParser(add_help=False)
        module.add_arguments(parser)
        rows, shared = [], []
        for action in parser._actions:  # argparse has no public list of a parser's arguments.
            if (key := (*action.option_strings, action.help)) in described and action.option_strings:
                shared.append(f"`{action.option_strings[-1]}`")
            else:
                described.add(key)
                rows.append((f"`{_usage(action)}`", (action.help or "") % vars(action)))
        yield from (
            f"## octa-rt {name}",
            (inspect.getdoc(module) or "").replace("<", "&lt;"),
            _table(("Argument", "Meaning"), rows),
        )
        yield f"It also takes {', '.join(shared)}." if shared else ""


def _usage(action: argparse.Action) -> str:
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    if isinstance(value, str):
        value = (
            (value,) * action.nargs
            if isinstance(action.nargs, int)
            else (value + "..." * (action.nargs in ("+", "*")),)
        )
    return " ".join([", ".join(action.option_strings), *value]).strip()


def _python() -> Iterator[str]:
    yield from ("# Python", inspect.getdoc(octa_rt) or "")
    for name in sorted(octa_rt.__all__, key=lambda name: (name[0].isupper(), name.endswith("Error"), name)):
        if not name.startswith("_"):
            yield from _entry(f"octa_rt.{name}", getattr(octa_rt, name))
    for item in (Acquisition, VesselGraph, Stalls, Comparison):
        yield from _entry(item.__name__, item)
    for title, item in (
        ("Settings", Settings),
        ("Settings of a retina", RetinaSettings),
        ("Reading", ReadOptions),
    ):
        defaults = (
            {field.name: repr(field.default) for field in dataclasses.fields(item)}
            if item is not ReadOptions
            else {}
        )
        rows = [(f"`{name}`", f"`{defaults.get(name)}`", text) for name, text in _attributes(item)]
        yield from (
            f"## Keywords: {title.lower()}",
            _doc(item),
            _table(("Keyword", "Default", "Meaning"), rows),
        )


def _entry(name: str, item: Any) -> Iterator[str]:
    is_made_by_users = not (
        dataclasses.is_dataclass(item) or (inspect.isclass(item) and issubclass(item, Exception))
    )
    yield from (f"## {name}", _signature(name, item) if is_made_by_users else "", _doc(item))
    if not inspect.isclass(item) or issubclass(item, Exception):
        return
    members = [(key, value) for key, value in inspect.getmembers(item) if not key.startswith("_")]
    attributes = [*_attributes(item), *((key, _doc(value)) for key, value in members if _is_property(value))]
    yield _table(("Attribute", "Meaning"), ((f"`{key}`", text) for key, text in attributes if text))
    for key, method in members:
        if inspect.isfunction(method) and inspect.getdoc(method):
            yield from (f"### {item.__name__}.{key}", _signature(key, method), _doc(method))


def _is_property(value: object) -> bool:
    return inspect.isdatadescriptor(value) or inspect.ismethoddescriptor(value)


def _signature(name: str, item: Any) -> str:
    signature = inspect.signature(item)
    bare = [
        each.replace(annotation=each.empty) for key, each in signature.parameters.items() if key != "self"
    ]
    return f"```text\n{textwrap.fill(f'{name}{inspect.Signature(bare)}', 110, subsequent_indent='    ')}\n```"


def _doc(item: Any) -> str:
    """A paragraph that lists arguments in columns keeps its layout."""
    paragraphs = (inspect.getdoc(item) or "").split("\n\n")
    return "\n\n".join(f"```text\n{text}\n```" if "  " in text else text for text in paragraphs)


def _attributes(item: type) -> Iterator[tuple[str, str]]:
    """A class's own fields that a docstring follows."""
    for field, after in itertools.pairwise(ast.parse(inspect.getsource(item)).body[0].body):
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
            yield field.target.id, after.value.value


def _measures() -> Iterator[str]:
    yield "# Measures of a whole scan"
    yield (
        "These are the keys of `summary.json` and the columns of `cohort.csv`, and `octa-rt compare` can test each. "
        "Fractions and densities without a unit run from 0 to 1. A *total* grows with the measured region, so it is "
        "compared only between regions of equal size. "
        "The columns of the segments are on [their own page](../measures.md)."
    )
    yield (
        "A retina's volume has the measures of its en-face image three times: for the inner retina under the name "
        "below, and for each plexus with `superficial_` or `deep_` in front, where `vessel_` is dropped. "
        f"`SECTOR` stands for {', '.join(f'`{sector}`' for sector in SECTORS)}. The nasal and temporal sectors need "
        "the eye to be known."
    )
    listed = {}
    for measure in MEASURES.values():
        name = measure.name.replace(f"etdrs_{SECTORS[0]}_", "etdrs_SECTOR_")
        plexus, _, rest = name.partition("_")
        is_repeat = plexus in ("superficial", "deep") and measure.definition in (
            row[2] for row in listed.values()
        )
        if not (is_repeat or (plexus == "etdrs" and not rest.startswith("SECTOR"))):
            kinds = ", ".join(word for kind, word in _KINDS.items() if kind in measure.kinds) or "tracking"
            listed[name] = (f"`{name}`", measure.unit, measure.definition, kinds, "total" * measure.is_total)
    yield _table(("Name", "Unit", "Definition", "Results that have it", ""), listed.values())


if __name__ == "__main__":
    for file_name, text in pages().items():
        (FOLDER / file_name).write_text(text, "utf-8", newline="\n")
