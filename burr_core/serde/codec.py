"""The `Codec` interface: everything that the project knows about one type of value.

A value has two JSON forms. The *stored* form goes into checkpoints. It is exact, and carries a tag
that says how to load it. The *shown* form goes into spans. It is made for people to read, so the
name of its type travels beside it. A codec knows both forms, and how to copy the value.

To support a new type, add a codec to the `CODECS` of a module in `burr_core.serde.codecs`, or of
its library's module in `burr_core.integrations.serde`.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.placeholders import OPAQUE
from burr_core.serde.type_names import TypeName, unknown_type

KEY = "__burr_serde__"
"""The key under which a stored value has its tag."""

Stored = dict[str, Any]
"""The stored form of one value: a dict with its tag under `KEY`."""
Options = Mapping[str, Any]
"""The keyword arguments that a persister passes on to the users' serializers."""
Convert = Callable[[Any], Any]
"""A function that a codec applies to the values inside its own."""
FindClass = Callable[[TypeName, Callable[[type], bool]], Any]
"""A function that returns the class that a type name refers to.

It raises a `SerdeError` unless the class is loaded and passes the given test, so a name in a trace
cannot choose code to run.
"""


def tagged(tag: str, **parts: Any) -> Stored:
    """Return a stored form with this tag."""
    return {KEY: tag, **parts}


class Shape(enum.Enum):
    """The broad sort of thing that a codec's values are."""

    SCALAR = enum.auto()
    """A single immutable value, such as a date."""
    CONTAINER = enum.auto()
    """A value whose items can be read with no effect, such as a tuple."""
    RECORD = enum.auto()
    """An object with named fields, such as a dataclass."""
    OBJECT = enum.auto()
    """Anything else. Even reading it may run the user's code."""


class CopyLevel(enum.IntEnum):
    """How much of a state is copied. Each level includes the ones before it."""

    CONTAINERS = 1
    """The built-in containers."""
    RECORDS = 2
    """Also dataclasses, pydantic models, arrays and the types with a registered serializer."""
    STORED = 3
    """Also every other mutable value that a checkpoint can hold."""


class Codec:
    """Stores, loads, copies, shows and rebuilds the values of one type, or of a family of types.

    Each method handles one level of a value, and leaves the values inside it to their own codecs.
    This base class is the codec of an object that we know nothing about: such an object cannot be
    stored or shown, and a copy of a state shares it.
    """

    exact_class: type | None = None
    """A class that this codec handles even if an earlier codec would accept it."""
    tags: tuple[str, ...] = ()
    """The tags that `load` accepts."""
    kinds: tuple[str, ...] = ()
    """The kinds of type name that `rebuild` accepts."""
    shape = Shape.OBJECT
    copy_level: CopyLevel | None = None
    """The lowest level at which a value is copied. None if copies always share it."""
    prefers_serializer = False
    """Whether a serializer that the user registered is shown in preference to `show`."""

    def handles(self, cls: type) -> bool:
        """Return whether this codec is responsible for the instances of `cls`."""
        return False

    def store(self, value: Any, options: Options) -> Any:
        """Return the stored form of `value`. Raise a `SerdeError` if it would not come back."""
        cls = type(value)
        raise SerdeError(f"{cls.__module__}.{cls.__qualname__} has no serializer")

    def load(self, stored: Stored, options: Options) -> Any:
        """Return the value that `store` gave this form for. Every codec with `tags` defines it.

        The value must share no list or dict with `stored`, which a persister may have cached.
        """
        raise NotImplementedError

    def plain(self, stored: Stored, as_plain: Convert) -> Any:
        """Return a stored form as readable JSON with no tags, without needing the value's class."""
        return as_plain(stored.get("value"))

    def parts(self, value: Any) -> list[tuple[str, Any]]:
        """Return the values directly inside `value`, each with its place, as `.name` or `[0]`."""
        return []

    def is_copied(self, cls: type, level: CopyLevel) -> bool:
        """Return whether a copy at this level has its own instances of `cls`."""
        return self.copy_level is not None and level >= self.copy_level

    def copy(self, value: Any, copy_item: Convert) -> Any:
        """Return a new object like `value`.

        A mutable one may still share its items, since `copy_contents` is called on it later. That
        is how a value that contains itself gets copied.
        """
        return value

    def copy_contents(self, copied: Any, copy_item: Convert) -> None:
        """Replace the items of an object that `copy` returned by their own copies."""

    def contents(self, value: Any) -> list[Any] | None:
        """Return all that `value` consists of, or None if an edit to it could go unseen.

        Two values of one class with the same contents must be stored alike and shown alike. A
        record with contents must be whole in its attributes, and any other value in what `copy`
        returns.
        """
        cls: type = type(value)
        is_scalar = self.shape is Shape.SCALAR and self.exact_class in (None, cls)
        is_immutable = is_scalar and not self.is_copied(cls, CopyLevel.STORED)
        # Copies share an immutable value, so its id says whether it is still the same one.
        return [id(value)] if is_immutable else None

    def show(self, value: Any) -> Any:
        """Return the shown form of `value`, or `OPAQUE`.

        The form is a JSON scalar, a list, or a dict with text keys. Its items are the live values.
        Showing runs at every step, so it has no effects and never advances an iterator.
        """
        return OPAQUE

    def show_in_full(self, value: Any) -> Any:
        """Return the shown form of a value that no checkpoint holds, such as a call's answer.

        A codec whose `show` summarizes large values allows larger ones here.
        """
        return self.show(value)

    def show_function(self, is_secret_name: Callable[[str], bool]) -> Convert:
        """Return the function that shows values to a caller who hides values by their names.

        A codec overrides this if `show` leaves out a name that might mark a secret.
        """
        return self.show

    def has_private_part(self, value: Any) -> bool:
        """Return whether `show` leaves out a part of `value` because that part may be a secret."""
        return False

    def type_name(self, value: Any) -> TypeName:
        """Return what `rebuild` needs besides the shown form, or else an unknown type."""
        return unknown_type(value)

    def type_identity(self, value: Any) -> object:
        """Return something that differs between two values if their types count as different.

        A state's diff replaces a value whole when this changes, and records the new type name.
        """
        return type(value), self.type_name(value)

    def is_named_by(self, name: TypeName, value: Any) -> bool:
        """Return whether `rebuild` would give `value` from a name that was recorded earlier.

        A diff records no new name when it edits a value. If this is false, it replaces the value.
        """
        return name == self.type_name(value)

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        """Return the value that was shown so. Every codec with `kinds` defines it.

        The values inside `shown` have been rebuilt already.
        """
        raise NotImplementedError


class OpaqueCodec(Codec):
    """The codec of a class that no other codec handles."""

    prefers_serializer = True

    def type_identity(self, value: Any) -> object:
        return type(value)
