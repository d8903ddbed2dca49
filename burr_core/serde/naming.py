"""Names a class in a row, and finds it again among the modules that are loaded.

A stored name imports nothing, but for the data classes of the few libraries listed here.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from burr_core.errors import SerdeError

__all__ = ["class_name", "loaded_class"]

_MAIN = ("__main__", "__mp_main__")
# These load their types on first use, so a new process has not met them when it resumes.
_LOADED_LAZILY = (
    "openai.types.",
    "openai.lib.streaming.",
    "openai.pagination.",
    "anthropic.types.",
    "anthropic.pagination.",
    "anthropic.lib.streaming.",
    "instructor.dsl.",
    "instructor.v2.dsl.",
    "langchain_core.messages.",
    "langchain_core.documents.",
    "langchain_core.outputs.",
    "langchain_core.prompt_values.",
    "langchain_core.agents.",
    "langchain_core.runnables.utils.",
    "langchain_core.tools.base.",
    "langchain_core.exceptions.",
    "pydantic.types.",
    "pydantic.networks.",
    "urllib.parse.",
    "json.decoder.",
)


class ClassNotLoadedError(SerdeError):
    """A stored value names a class that this process has not imported."""

    def __init__(self, class_name: str) -> None:
        super().__init__(class_name)
        self.class_name = class_name

    def __str__(self) -> str:
        return (
            f"class {self.class_name} is not loaded; import it before loading the checkpoint, and "
            "if it was moved or renamed, leave its old name behind as an alias"
        )


def class_name(kind: type) -> str:
    """A name that `loaded_class` resolves to this class, or to its redefinition."""
    module, qualified = kind.__module__, kind.__qualname__
    found = _attribute(module, qualified)
    is_in_place = found is kind or _is_redefinition(found, kind)
    if not is_in_place and (variable := None if found else _variable_holding(kind)):
        module, qualified = variable
    elif not is_in_place:
        is_replaced = isinstance(found, type)
        raise SerdeError(
            f"class {kind.__qualname__} cannot be found again by name; "
            + (
                "another class with other fields has that name now, so make the value anew"
                if is_replaced
                else "define it at the top level of a module"
            )
        )
    if module not in _MAIN:
        return f"{module}:{qualified}"
    return f"__main__:{qualified}" + (f"@{script}" if (script := _script()) else "")


def _variable_holding(kind: type) -> tuple[str, str] | None:
    """For a class that a library made, as in `MaybeOrder = instructor.Maybe(Order)`."""
    name = kind.__name__
    holders = (module for module in _modules_of("") if _attribute(module, name) is kind)
    return next(((module, name) for module in holders), None)


def _is_redefinition(found: Any, kind: type) -> bool:
    """As after a reload, or a notebook's cell run twice."""

    def shape(one: Any) -> Any:
        listings = "__pydantic_fields__", "__dataclass_fields__", "__members__", "_fields"
        listings += "__struct_fields__", "__match_args__"  # type: ignore[assignment]
        fields = [list(getattr(one, listing, ())) for listing in listings]
        return one.__module__, one.__qualname__, [base.__name__ for base in one.__mro__], fields

    return isinstance(found, type) and bool(shape(found) == shape(kind))


def _script() -> str | None:
    """The name that the running script has when it is imported, without its package."""
    path = getattr(sys.modules.get("__main__"), "__file__", None)
    return os.path.splitext(os.path.basename(path))[0] if path else None


def loaded_class(name: str, is_expected: Callable[[type], bool]) -> Any:
    """The class that a row names. Raises a SerdeError unless `is_expected` holds for it."""
    found = _look_up(name)
    if found is None:
        raise ClassNotLoadedError(name)
    if not (isinstance(found, type) and is_expected(found)):
        raise SerdeError(f"{name} is not the kind of class that the row says it is")
    return found


def _look_up(name: str) -> Any:
    module, _, rest = name.partition(":")
    qualified, _, script = rest.partition("@")
    if module == "__main__":
        return _from_a_script(qualified, script)
    if module not in sys.modules and f"{module}.".startswith(_LOADED_LAZILY):
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    if module not in sys.modules and module.rpartition(".")[2] == _script():
        module = "__main__"
    return _attribute(module, qualified)


def _from_a_script(qualified: str, script: str) -> Any:
    """The file that ran as `__main__` then may be an imported module now."""
    in_main = _attribute("__main__", qualified)
    if in_main is not None and script in ("", _script()):
        return in_main
    found = {module: _attribute(module, qualified) for module in _modules_of(script)}
    held = {module: kind for module, kind in found.items() if isinstance(kind, type)}
    classes = [kind for module, kind in held.items() if kind.__module__ == module]
    classes = classes or (list(set(held.values())) if script else [])
    if len(classes) > 1:
        places = ", ".join(sorted(kind.__module__ for kind in classes))
        raise SerdeError(
            f"class {qualified} was saved from a script, and {places} each have one; import the "
            "right one in the script that is running"
        )
    return classes[0] if classes else in_main


def _modules_of(script: str) -> Iterator[str]:
    """Those of that name, or else all of the user's own."""
    for name, module in list(sys.modules.items()):
        if script:
            is_match = name.rpartition(".")[2] == script
        else:
            path = str(getattr(module, "__dict__", {}).get("__file__") or "-packages")
            is_match = "-packages" not in path and name.split(".")[0] not in sys.stdlib_module_names
        if is_match and not name.startswith(("burr_core.", "burr_otel.")):
            yield name


def _attribute(module: str, qualified: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # getattr could run a lazy import
    return found if isinstance(found, type) or callable(found) else None
