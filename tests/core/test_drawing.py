import shutil

import pytest

from burr_core import on_error, when
from burr_core.action import Input
from tests.support import chain, count

app = (
    chain(ask=Input("q"), **{"<a:b>": count})
    .with_transitions(("<a:b>", "ask", when(q='"x"')))
    .build()
)


def test_mermaid_keeps_names_as_text(tmp_path):
    text = app.visualize(tmp_path / "graph.mmd", include_conditions=True, engine="mermaid")
    assert text == (tmp_path / "graph.mmd").read_text()
    assert [line.strip() for line in text.splitlines()] == [
        "flowchart TD",
        'n0("ask")',
        'n1[/"input: q"/]',
        'n2("#60;a:b#62;")',
        "n1 --> n0",
        "n0 --> n2",
        'n2 -.->|"q=#34;x#34;"| n0',
    ]


def test_error_edges_are_red_and_always_labelled():
    guarded = chain(a=count, b=count).with_transitions(("a", "b", on_error(KeyError))).build()
    assert [line.strip() for line in guarded.visualize(engine="mermaid").splitlines()[-3:]] == [
        "n0 --> n1",
        'n0 -.->|"on_error(KeyError)"| n1',
        "linkStyle 1 stroke:red",
    ]
    assert 'a -> b [label="on_error(KeyError)" color=red' in guarded.visualize().source


def test_graphviz_source():
    assert 'label="ask(): q"' in app.visualize(include_state=True).source


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's programs are not installed")
def test_graphviz_renders_a_file(tmp_path):
    app.visualize(tmp_path / "graph.svg")
    assert [file.name for file in tmp_path.iterdir()] == ["graph.svg"]
    assert (tmp_path / "graph.svg").read_text().count('class="node"') == 3
