"""The names in `public_api.txt` exist, accept the calls that it lists, and have docstrings.

A new name or a new optional parameter passes. Removing or renaming a listed one fails.
"""

import functools
import importlib
import inspect
import re
import subprocess
import sys
from inspect import Parameter
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parent.parent
OPTIONAL_DEPENDENCIES = {
    "burr_core.integrations.ray": "ray",
    "burr_core.persistence.postgres": "psycopg",
}
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Pin(NamedTuple):
    """One line of `public_api.txt`."""

    module: str
    name: str
    parameters: str


def read_pins():
    lines = (ROOT / "tests/public_api.txt").read_text(encoding="utf-8").splitlines()
    return [
        Pin(*re.fullmatch(r"([\w.]+):([\w.]+)(\(.*\)|)", line).groups())
        for line in lines
        if line and not line.startswith("#")
    ]


PINS = read_pins()
MODULES = sorted({pin.module for pin in PINS})


def find_owner(pin):
    """Return the module or the class that should have the pinned attribute, and its name there."""
    if pin.module in OPTIONAL_DEPENDENCIES:
        pytest.importorskip(OPTIONAL_DEPENDENCIES[pin.module])
    module = importlib.import_module(pin.module)
    owner_name, _, attribute = pin.name.rpartition(".")
    if owner_name:
        return getattr(module, owner_name, None), attribute
    return module, attribute


@functools.cache
def instance_attributes(cls):
    """Return the names that a class or its bases annotate, or assign to `self`."""
    names = set()
    for base in cls.__mro__:
        if base.__module__.startswith("burr_"):
            names.update(inspect.get_annotations(base))
            names.update(re.findall(r"self\.(\w+)(?:: [^=\n]+)? = ", inspect.getsource(base)))
    return names


def parse_signature(parameters):
    namespace = {}
    exec(f"def pinned{parameters}: pass", namespace)
    return inspect.signature(namespace["pinned"])


def signature_without_self(owner, attribute):
    signature = inspect.signature(getattr(owner, attribute))
    if inspect.isclass(owner) and inspect.isfunction(inspect.getattr_static(owner, attribute)):
        return signature.replace(parameters=list(signature.parameters.values())[1:])
    return signature


def accepts_every_call(actual, pinned):
    """Return whether each call that fits the signature `pinned` means the same to `actual`."""
    named = [one for one in pinned.parameters.values() if one.kind not in VARIADIC]
    required = [one for one in named if one.default is Parameter.empty]
    for passed in (required, named):
        for kinds_by_position in (POSITIONAL, [Parameter.POSITIONAL_ONLY]):
            args = [one.name for one in passed if one.kind in kinds_by_position]
            kwargs = {one.name: one.name for one in passed if one.kind not in kinds_by_position}
            try:
                bound = actual.bind(*args, **kwargs).arguments
            except TypeError:
                return False
            # Each argument's value is its pinned name, which shows where the argument ended up.
            for name, value in bound.items():
                if actual.parameters[name].kind in VARIADIC:
                    continue
                if value != name and pinned.parameters[value].kind != Parameter.POSITIONAL_ONLY:
                    return False

    actual_kinds = {one.kind for one in actual.parameters.values()}
    for one in pinned.parameters.values():
        if one.kind in VARIADIC and one.kind not in actual_kinds:
            return False
        if one.default not in (Parameter.empty, ...):
            counterpart = actual.parameters.get(one.name)
            if counterpart is None or counterpart.default != one.default:
                return False
    return True


def find_problem(pin):
    """Return how the code breaks a pin, or None if it does not."""
    owner, attribute = find_owner(pin)
    if not hasattr(owner, attribute):
        if inspect.isclass(owner) and attribute in instance_attributes(owner):
            return None
        return f"{pin.name} is gone."
    if pin.parameters:
        actual = signature_without_self(owner, attribute)
        if not accepts_every_call(actual, parse_signature(pin.parameters)):
            return f"{pin.name}{pin.parameters} does not fit its signature, {actual}."
    return None


@pytest.mark.parametrize("module", MODULES)
def test_the_public_names_exist_and_accept_their_calls(module):
    problems = list(filter(None, (find_problem(pin) for pin in PINS if pin.module == module)))
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(
    ("actual", "is_compatible"),
    [
        ("(a, b=1, *, c=2)", True),
        ("(a, b=1, added=0, *, c=2, also_added=0)", True),
        ("(a, b=1, c=3)", True),
        ("(renamed, b=1, *, c=2)", False),
        ("(a, b=1)", False),
        ("(a, added=0, b=1, *, c=2)", False),
        ("(a, c=2, b=1)", False),
        ("(a, b, *, c=2)", False),
        ("(a, b=9, *, c=2)", False),
        ("(a, *, b=1, c=2)", False),
        ("(a, /, b=1, *, c=2)", False),
        ("(a, b=1, *, c=2, required)", False),
    ],
)
def test_the_check_of_signatures_finds_what_breaks_a_caller(actual, is_compatible):
    pinned = parse_signature("(a, b=1, *, c=...)")
    assert accepts_every_call(parse_signature(actual), pinned) == is_compatible


def test_every_name_that_the_docs_and_examples_import_is_pinned():
    files = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.py")]
    text = "\n".join(path.read_text(encoding="utf-8") for path in files)
    imports = re.findall(r"^ *from (burr_[\w.]+) import (\([^)]*|[\w, ]+)", text, re.MULTILINE)
    shown = {
        f"{module}:{name}"
        for module, names in imports
        for name in re.findall(r"(?<!as )\b(?!as\b)\w+", names)
        if f"{module}.{name}" not in MODULES
    }
    assert "burr_core:ApplicationBuilder" in shown
    missing = shown - {f"{pin.module}:{pin.name}" for pin in PINS}
    assert not missing, "Add to tests/public_api.txt:\n" + "\n".join(sorted(missing))


def lacks_docstring(value):
    """Return whether `value` is a class, a function or a property that has no docstring."""
    if isinstance(value, type) and value.__module__.startswith("burr_"):
        # A dataclass or a named tuple with no docstring makes one up from its signature.
        return not value.__doc__ or value.__doc__.startswith(f"{value.__name__}(")
    if inspect.isfunction(value) or inspect.ismethod(value) or isinstance(value, property):
        return not inspect.getdoc(value)  # An override may rely on the docstring of its base.
    return False


@pytest.mark.parametrize("module", MODULES)
def test_the_public_classes_and_functions_have_docstrings(module):
    values = {pin.name: getattr(*find_owner(pin), None) for pin in PINS if pin.module == module}
    assert [name for name, value in values.items() if lacks_docstring(value)] == []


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
