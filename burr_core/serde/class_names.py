"""Gives a class a name that can be stored, and finds the class again among the loaded modules.

A name looks like `shop.orders:Order`. For a class in the running script it also has the script's
name, as in `__main__:Order@agent`. Looking a name up imports nothing, so a stored row cannot choose
code to run. The only exceptions are the data classes of the few libraries that are listed here.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from burr_core.errors import SerdeError

_MAIN_MODULES = ("__main__", "__mp_main__")

# These libraries load their types on first use, so a process that resumes has not loaded them yet.
_MODULES_TO_IMPORT = (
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

# The attributes in which the various kinds of class list their fields or members.
_FIELD_LISTS = (
    "__pydantic_fields__",
    "__dataclass_fields__",
    "__members__",
    "_fields",
    "__struct_fields__",
    "__match_args__",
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


def class_name(cls: type) -> str:
    """Return a name that `loaded_class` resolves to this class, or to a redefinition of it.

    Raises:
        SerdeError: The class cannot be found by name, as when it is defined inside a function.
    """
    module, qualified_name = cls.__module__, cls.__qualname__
    occupant = _find_in_module(module, qualified_name)
    if occupant is not cls and not _is_redefinition(occupant, cls):
        holder = None if occupant else _module_holding(cls)
        if holder is None:
            advice = "define it at the top level of a module"
            if isinstance(occupant, type):
                advice = "another class with other fields has that name now, so make the value anew"
            raise SerdeError(f"class {qualified_name} cannot be found again by name; {advice}")
        module, qualified_name = holder, cls.__name__
    if module not in _MAIN_MODULES:
        return f"{module}:{qualified_name}"
    script = _script_name()
    return f"__main__:{qualified_name}@{script}" if script else f"__main__:{qualified_name}"


@functools.lru_cache(maxsize=1024)
def class_name_for_spans(cls: Any) -> str:
    """Return the name of a class for a `TypeName`. Unlike `class_name`, this never fails.

    A replay can find a class that has no usable name through the agent's annotations.
    """
    cls = getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls
    try:
        return class_name(cls)
    except SerdeError:
        return f"{cls.__module__}:{cls.__qualname__}"


def _module_holding(cls: type) -> str | None:
    """Return the user's module that keeps a class which a library made at run time.

    An example is the module with the line `MaybeOrder = instructor.Maybe(Order)`.
    """
    for module in _users_modules():
        if _find_in_module(module, cls.__name__) is cls:
            return module
    return None


def _is_redefinition(other: Any, cls: type) -> bool:
    """Return whether `other` is `cls` defined again, as when a notebook's cell is run twice."""
    return isinstance(other, type) and _outline_of(other) == _outline_of(cls)


def _outline_of(cls: type) -> tuple[Any, ...]:
    fields = [list(getattr(cls, attribute, ())) for attribute in _FIELD_LISTS]
    return cls.__module__, cls.__qualname__, [base.__name__ for base in cls.__mro__], fields


def _script_name() -> str | None:
    """Return the name that the running script would have as a module, without its package."""
    path = getattr(sys.modules.get("__main__"), "__file__", None)
    return os.path.splitext(os.path.basename(path))[0] if path else None


def loaded_class(name: str, is_expected: Callable[[type], bool]) -> Any:
    """Return the class that has this stored name.

    Raises:
        ClassNotLoadedError: No loaded module has the class.
        SerdeError: The name leads to something that `is_expected` does not accept.
    """
    cls = _look_up(name)
    if cls is None:
        raise ClassNotLoadedError(name)
    if not (isinstance(cls, type) and is_expected(cls)):
        raise SerdeError(f"{name} is not the kind of class that the row says it is")
    return cls


def _look_up(name: str) -> Any:
    module, _, rest = name.partition(":")
    qualified_name, _, script = rest.partition("@")
    if module == "__main__":
        return _look_up_in_script(qualified_name, script)
    if module not in sys.modules and f"{module}.".startswith(_MODULES_TO_IMPORT):
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    if module not in sys.modules and module.rpartition(".")[2] == _script_name():
        module = "__main__"  # The file that was imported at the save is now run as a script.
    return _find_in_module(module, qualified_name)


def _look_up_in_script(qualified_name: str, script: str) -> Any:
    """Find a class that was saved from a script. That file may be an imported module now."""
    in_main = _find_in_module("__main__", qualified_name)
    if in_main is not None and script in ("", _script_name()):
        return in_main
    modules = _modules_named(script) if script else _users_modules()
    defined, imported = [], set()
    for module in modules:
        cls = _find_in_module(module, qualified_name)
        if isinstance(cls, type) and cls.__module__ == module:
            defined.append(cls)
        elif isinstance(cls, type) and script:
            imported.add(cls)
    classes = defined or list(imported)
    if len(classes) > 1:
        places = ", ".join(sorted(cls.__module__ for cls in classes))
        raise SerdeError(
            f"class {qualified_name} was saved from a script, and {places} each have one; import "
            "the right one in the script that is running"
        )
    return classes[0] if classes else in_main


def _other_modules() -> list[tuple[str, Any]]:
    modules = list(sys.modules.items())
    return [entry for entry in modules if not entry[0].startswith(("burr_core.", "burr_otel."))]


def _modules_named(last_name: str) -> Iterator[str]:
    return (name for name, _ in _other_modules() if name.rpartition(".")[2] == last_name)


def _users_modules() -> Iterator[str]:
    """Yield the loaded modules that are neither in the standard library nor installed."""
    for name, module in _other_modules():
        path = getattr(module, "__dict__", {}).get("__file__")
        is_standard = name.split(".")[0] in sys.stdlib_module_names
        if path and "-packages" not in str(path) and not is_standard:
            yield name


def _find_in_module(module: str, qualified_name: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in qualified_name.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # `getattr` could run a lazy import.
    return found if callable(found) else None
