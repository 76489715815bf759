"""The graph's tables as CSV for people, GraphML for graph tools, and NumPy arrays to load back exactly."""

from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.graph.vessel_graph import VesselGraph
from octa_rt.io.tables import Cells, Table, cells_of, write_csv

_GRAPHML_TYPES = {"b": "boolean", "i": "long", "u": "long", "f": "double", "U": "string"}
_TABLES = ("nodes", "segments", "points")


def write_graph(graph: VesselGraph, folder: Path) -> None:
    nodes, segments = cells_of(graph.nodes), cells_of(graph.segments)
    write_csv(graph.nodes, folder / "nodes.csv", nodes)
    write_csv(graph.segments, folder / "segments.csv", segments)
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


def _write_graphml(graph: VesselGraph, nodes: Cells, segments: Cells, path: Path) -> None:
    """Written from the columns: through networkx it would take longer than making the graph."""
    node_keys, node_data = _graphml_data("node", graph.nodes, nodes)
    edge_keys, edge_data = _graphml_data("edge", graph.segments, segments)
    ends = zip(segments["segment_id"], segments["node_a"], segments["node_b"], edge_data, strict=True)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n')
        file.write('<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n')
        file.writelines(node_keys + edge_keys)
        file.write('<graph edgedefault="undirected">\n')
        file.writelines(
            f'<node id="{node}">{data}</node>\n'
            for node, data in zip(nodes["node_id"], node_data, strict=True)
        )
        file.writelines(f'<edge id="{i}" source="{a}" target="{b}">{data}</edge>\n' for i, a, b, data in ends)
        file.write("</graph>\n</graphml>\n")


def _graphml_data(domain: str, table: Table, cells: Cells) -> tuple[list[str], list[str]]:
    """The key of each column, and the data elements of each row."""
    keys, columns = [], []
    for number, (name, texts) in enumerate(cells.items()):
        key, kind = f"{domain[0]}{number}", _GRAPHML_TYPES[table[name].dtype.kind]
        keys.append(f'<key id="{key}" for="{domain}" attr.name={quoteattr(name)} attr.type="{kind}"/>\n')
        if kind == "boolean":
            texts = ["true" if text == "1" else "false" for text in texts]
        elif kind == "string":
            texts = list(map(escape, texts))
        columns.append([text and f'<data key="{key}">{text}</data>' for text in texts])
    return keys, list(map("".join, zip(*columns, strict=True)))
