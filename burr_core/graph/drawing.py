"""Draws a graph for `Graph.visualize`.

`build_diagram` decides which nodes and edges are shown. `render_graphviz` and `render_mermaid` then
turn that diagram into a picture or into Mermaid text.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from burr_core.action import Action, Condition, default


class Node(NamedTuple):
    """A box in the diagram, which stands for an action or for one of the actions' inputs."""

    label: str
    is_input: bool


class Edge(NamedTuple):
    """An arrow between two nodes. It is dashed if conditional, and red if it is an `on_error`."""

    source: str
    target: str
    label: str | None = None
    is_conditional: bool = False
    is_error: bool = False


class Diagram(NamedTuple):
    """The contents of a picture. The edges refer to the nodes by their keys in `nodes`."""

    nodes: dict[str, Node]
    edges: list[Edge]


def build_diagram(
    actions: Iterable[Action],
    transitions: Iterable[tuple[Action, Action, Condition]],
    include_conditions: bool,
    include_state: bool,
) -> Diagram:
    """Return the nodes and edges that show these actions, their inputs and the transitions."""
    nodes, edges = {}, []
    for action in actions:
        action_label = action.name
        if include_state:
            action_label += f"({', '.join(action.reads)}): {', '.join(action.writes)}"
        nodes[action.name] = Node(action_label, is_input=False)
        required, optional = action.optional_and_required_inputs
        for name in sorted(required | optional):
            if not name.startswith("_"):  # This hides `__context` and `__tracer`, among others.
                nodes[f"input__{name}"] = Node(f"input: {name}", is_input=True)
                edges.append(Edge(f"input__{name}", action.name))
    for source, target, condition in transitions:
        is_conditional = condition.name != default.name
        is_error = bool(condition.errors)
        edge_label = None
        if is_error or (include_conditions and is_conditional):
            edge_label = condition.name
        edges.append(Edge(source.name, target.name, edge_label, is_conditional, is_error))
    return Diagram(nodes, edges)


def _quote_for_mermaid(text: str) -> str:
    """Put `text` in quotes, and replace the characters that Mermaid interprets with their codes."""
    escaped = re.sub(r'["#&<>`\n]', lambda match: f"#{ord(match[0])};", text)
    return f'"{escaped}"'


def render_mermaid(diagram: Diagram, path: Any) -> str:
    """Return the diagram as a Mermaid flowchart, and write it to `path` if one is given."""
    node_ids = {name: f"n{index}" for index, name in enumerate(diagram.nodes)}
    lines = ["flowchart TD"]
    for name, node in diagram.nodes.items():
        shape = "[/{}/]" if node.is_input else "({})"
        lines.append(f"    {node_ids[name]}{shape.format(_quote_for_mermaid(node.label))}")
    for edge in diagram.edges:
        arrow = "-.->" if edge.is_conditional else "-->"
        if edge.label:
            arrow += f"|{_quote_for_mermaid(edge.label)}|"
        lines.append(f"    {node_ids[edge.source]} {arrow} {node_ids[edge.target]}")
    error_indexes = [str(index) for index, edge in enumerate(diagram.edges) if edge.is_error]
    if error_indexes:
        lines.append(f"    linkStyle {','.join(error_indexes)} stroke:red")
    text = "\n".join(lines) + "\n"
    if path:
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
    return text


def render_graphviz(
    diagram: Diagram, path: Any, view: bool, write_dot: bool, digraph_options: dict[str, Any]
) -> Any:
    """Return the diagram as a `graphviz.Digraph`, and save it as an image if `path` is given."""
    try:
        import graphviz
    except ImportError as error:
        raise ImportError(
            "visualize() needs the graphviz package. Install the graphviz extra of burr-otel, or "
            "pass engine='mermaid', which needs no package."
        ) from error

    node_style = {"fontname": "Helvetica", "shape": "box"} | digraph_options.get("node_attr", {})
    digraph = graphviz.Digraph(**digraph_options | {"node_attr": node_style})
    # Graphviz reads `a:b` in an edge as port `b` of node `a`, so a node's id must have no colon.
    node_ids = {name: graphviz.escape(name.replace(":", "%3A")) for name in diagram.nodes}
    for name, node in diagram.nodes.items():
        style = "dashed" if node.is_input else "rounded,filled"
        digraph.node(node_ids[name], graphviz.escape(node.label), style=style)
    for edge in diagram.edges:
        style = "dashed" if edge.is_conditional else "solid"
        label = edge.label and graphviz.escape(edge.label)
        color = "red" if edge.is_error else None
        digraph.edge(node_ids[edge.source], node_ids[edge.target], label, style=style, color=color)
    if path:
        stem, suffix = os.path.splitext(path)
        digraph.render(stem, format=suffix[1:] or "png", view=view, cleanup=not write_dot)
    return digraph
