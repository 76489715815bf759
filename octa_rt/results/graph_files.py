"""The graph's tables as CSV for people, GraphML for graph tools, and NumPy arrays to load back exactly."""

from collections.abc import Iterable, Iterator
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.graph.vessel_graph import VesselGraph
from octa_rt.io.tables import Cells, Table, written_cells

_GRAPHML_TYPES = {"b": "boolean", "i": "long", "u": "long", "f": "double", "U": "string"}
_TABLES = ("nodes", "segments", "points")


def write_graph(graph: VesselGraph, folder: Path) -> None:
    nodes = written_cells(graph.nodes, folder / "nodes.csv")
    segments = written_cells(graph.segments, folder / "segments.csv")
    _write_graphml(graph, nodes, segments, folder / "graph.graphml")
    arrays: dict[str, Any] = {
        f"{table}.{name}": column for table in _TABLES for name, column in getattr(graph, table).items()
    }
    np.savez(folder / "graph.npz", **arrays)


def read_graph(folder: Path) -> VesselGraph:
    tables: dict[str, dict[str, Array]] = {table: {} for table in _TABLES}
    with (folder / "graph.npz").open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        for key in arrays:
            table, name = key.split(".", 1)
            tables[table][name] = arrays[key]
    return VesselGraph(**tables)


def _write_graphml(graph: VesselGraph, nodes: Iterable[Cells], segments: Iterable[Cells], path: Path) -> None:
    """Written from the columns: through networkx it would take longer than making the graph."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n')
        file.write('<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n')
        for domain, table in (("node", graph.nodes), ("edge", graph.segments)):
            for number, (name, column) in enumerate(table.items()):
                key, kind = f"{domain[0]}{number}", _GRAPHML_TYPES[column.dtype.kind]
                file.write(
                    f'<key id="{key}" for="{domain}" attr.name="{escape(name)}" attr.type="{kind}"/>\n'
                )
        file.write('<graph edgedefault="undirected">\n')
        for cells in nodes:
            rows = zip(cells["node_id"], _graphml_data("n", graph.nodes, cells), strict=True)
            file.writelines(f'<node id="{node}">{data}</node>\n' for node, data in rows)
        for cells in segments:
            ids = cells["segment_id"], cells["node_a"], cells["node_b"]
            ends = zip(*ids, _graphml_data("e", graph.segments, cells), strict=True)
            file.writelines(
                f'<edge id="{i}" source="{a}" target="{b}">{data}</edge>\n' for i, a, b, data in ends
            )
        file.write("</graph>\n</graphml>\n")


def _graphml_data(prefix: str, table: Table, cells: Cells) -> Iterator[str]:
    """The data elements of each row."""
    columns = []
    for number, (name, texts) in enumerate(cells.items()):
        kind = _GRAPHML_TYPES[table[name].dtype.kind]
        if kind == "boolean":
            texts = ["true" if text == "1" else "false" for text in texts]
        elif kind == "string":
            texts = list(map(cache(escape), texts))
        columns.append([text and f'<data key="{prefix}{number}">{text}</data>' for text in texts])
    return map("".join, zip(*columns, strict=True))
