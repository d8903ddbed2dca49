"""What is public stays where it is, takes what it took, and has help."""

import ast
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PINNED = (ROOT / "tests/public_api.txt").read_text(encoding="utf-8").splitlines()
NEED_AN_EXTRA = {"burr_core.integrations.ray": "ray", "burr_core.persistence.postgres": "psycopg"}


def sources(package):
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): (
            path.read_text(encoding="utf-8")
        )
        for path in sorted((ROOT / package).rglob("*.py"))
    }


SOURCES = sources("burr_core") | sources("burr_otel")
EXPORTING = [module for module, text in SOURCES.items() if "\n__all__ = " in text]


def load(module):
    if module in NEED_AN_EXTRA:
        pytest.importorskip(NEED_AN_EXTRA[module])
    return importlib.import_module(module)


def parameters(thing):
    """Names, kinds and defaults: all that a caller depends on."""
    if not inspect.isfunction(getattr(thing, "__func__", thing)):
        return ""
    signature = inspect.signature(thing)
    bare = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
    return re.sub("<[^>]*>", "...", str(inspect.Signature(bare)))  # a repr has an address


def members(thing):
    """A class's constructor and public attributes, except those of the public classes above it."""
    found = {}
    for kind in reversed(thing.__mro__) if inspect.isclass(thing) else ():
        if kind.__module__.startswith("burr_") and (kind is thing or not is_exported(kind)):
            names = [name for name in vars(kind) if name[0] != "_" or name == "__init__"]
            found |= {name: getattr(thing, name) for name in names}
            found |= {name: None for name in inspect.get_annotations(kind) if name[0] != "_"}
    return found


def is_exported(kind):
    return any(line.partition(":")[2] == kind.__name__ for line in PINNED)


def described(module, name):
    """The lines that pin a name. Its signatures stand once, at the first path that offers it."""
    thing = getattr(load(module), name)
    first = next((line for line in PINNED if re.match(f"[\\w.]+:{name}\\b", line)), f"{module}:")
    home = first.partition(":")[0]
    if home != module and getattr(load(home), name) is thing:
        return [f"{module}:{name}"]
    lines = [f"{module}:{name}{parameters(thing)}"]
    return lines + [f"{module}:{name}.{k}{parameters(v)}" for k, v in members(thing).items()]


@pytest.mark.parametrize("module", sorted({line.partition(":")[0] for line in PINNED}))
def test_a_pinned_path_offers_what_it_offered(module):
    pinned = [line for line in PINNED if line.startswith(f"{module}:")]
    names = {re.match("\\w+", line.partition(":")[2])[0] for line in pinned}
    assert sorted(line for name in names for line in described(module, name)) == sorted(pinned)


@pytest.mark.parametrize("module", EXPORTING)
def test_every_exported_name_is_pinned(module):
    lines = [line for name in load(module).__all__ for line in described(module, name)]
    missing = "\n".join(line for line in lines if line not in PINNED)
    assert not missing, f"Add to tests/public_api.txt:\n{missing}"


def has_help(thing):
    """A dataclass and a named tuple make up a docstring from their signature."""
    text = thing.__doc__
    return bool(text) and not text.startswith(f"{getattr(thing, '__name__', '')}(")


@pytest.mark.parametrize("module", EXPORTING)
def test_every_exported_class_and_function_has_help(module):
    exported = {name: getattr(load(module), name) for name in load(module).__all__}
    things = {
        name: thing
        for name, thing in exported.items()
        if inspect.isfunction(thing)
        or (type(thing).__module__ != "types" and inspect.isclass(thing))
    }
    for owner in things.keys() & {"State", "Application", "ApplicationBuilder", "GraphBuilder"}:
        for name, member in members(things[owner]).items():
            if name[0] != "_" and member is not None:
                things[f"{owner}.{name}"] = member
    assert [name for name, thing in things.items() if not has_help(thing)] == []


def test_the_plugin_imports_only_what_the_core_exports_and_documents():
    docs = " ".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    imported = {
        (node.module, alias.name)
        for text in sources("burr_otel").values()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("burr_core")
        for alias in node.names
        if f"{node.module}.{alias.name}" not in EXPORTING
    }
    assert ("burr_core.lifecycle", "StepEnded") in imported
    assert [i for i in imported if i[1] not in getattr(load(i[0]), "__all__", ())] == []
    assert [i for i in imported if not re.search(f"\\b{i[1]}\\b", docs)] == []


def test_running_an_app_loads_no_add_on():
    program = """
import sys
from burr_core import ApplicationBuilder, Result
builder = ApplicationBuilder().with_actions(answer=Result()).with_entrypoint("answer")
builder.build().step()
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "burr_core.engine.step" in loaded
    add_ons = "burr_core\\.(persistence|parallelism|integrations)|pydantic|opentelemetry|burr_otel"
    assert [module for module in loaded if re.match(add_ons, module)] == []
