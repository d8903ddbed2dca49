"""Pictures of a graph: Graphviz, and Mermaid text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from burr_core.action import Action, Condition, default


class Node(NamedTuple):
    label: str
    is_input: bool


class Edge(NamedTuple):
    source: str
    target: str
    label: str | None = None
    is_conditional: bool = False
    is_error: bool = False


class Picture(NamedTuple):
    nodes: dict[str, Node]
    edges: list[Edge]


def lay_out(
    actions: Iterable[Action],
    transitions: Iterable[tuple[Action, Action, Condition]],
    include_conditions: bool,
    include_state: bool,
) -> Picture:
    nodes, edges = {}, []
    for action in actions:
        contract = f"({', '.join(action.reads)}): {', '.join(action.writes)}"
        nodes[action.name] = Node(action.name + (contract if include_state else ""), False)
        for name in sorted(set.union(*action.optional_and_required_inputs)):
            if not name.startswith("_"):
                nodes[f"input__{name}"] = Node(f"input: {name}", True)
                edges.append(Edge(f"input__{name}", action.name))
    for source, target, condition in transitions:
        is_conditional, is_error = condition.name != default.name, bool(condition.errors)
        label = condition.name if is_error or (include_conditions and is_conditional) else None
        edges.append(Edge(source.name, target.name, label, is_conditional, is_error))
    return Picture(nodes, edges)


def as_mermaid(picture: Picture, path: Any) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["#&<>`\n]', lambda found: f"#{ord(found[0])};", text) + '"'

    ids = {name: f"n{index}" for index, name in enumerate(picture.nodes)}
    lines = ["flowchart TD"]
    for name, node in picture.nodes.items():
        shape = "[/{}/]" if node.is_input else "({})"
        lines.append(f"    {ids[name]}{shape.format(quoted(node.label))}")
    for edge in picture.edges:
        arrow = "-.->" if edge.is_conditional else "-->"
        label = f"|{quoted(edge.label)}|" if edge.label else ""
        lines.append(f"    {ids[edge.source]} {arrow}{label} {ids[edge.target]}")
    if errors := [str(index) for index, edge in enumerate(picture.edges) if edge.is_error]:
        lines.append(f"    linkStyle {','.join(errors)} stroke:red")
    text = "\n".join(lines) + "\n"
    if path:
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
    return text


def as_graphviz(
    picture: Picture, path: Any, view: bool, write_dot: bool, options: dict[str, Any]
) -> Any:
    try:
        import graphviz
    except ImportError as error:
        raise ImportError(
            "visualize() needs the graphviz extra of burr-otel. engine='mermaid' needs nothing."
        ) from error

    node_style = {"fontname": "Helvetica", "shape": "box"} | options.get("node_attr", {})
    digraph = graphviz.Digraph(**options | {"node_attr": node_style})
    # In an edge, Graphviz reads a colon as a port.
    ids = {name: graphviz.escape(name.replace(":", "%3A")) for name in picture.nodes}
    for name, node in picture.nodes.items():
        style = "dashed" if node.is_input else "rounded,filled"
        digraph.node(ids[name], graphviz.escape(node.label), style=style)
    for edge in picture.edges:
        style = "dashed" if edge.is_conditional else "solid"
        label = edge.label and graphviz.escape(edge.label)
        color = "red" if edge.is_error else None
        digraph.edge(ids[edge.source], ids[edge.target], label, style=style, color=color)
    if path:
        stem, suffix = os.path.splitext(path)
        digraph.render(stem, format=suffix[1:] or "png", view=view, cleanup=not write_dot)
    return digraph
