"""The codec of exceptions, and the functions that take one apart and make it again.

An exception is made again from its class, its arguments and its attributes. Its own constructor
never runs, because that may want an HTTP response or the like. Its traceback and its cause are
lost. Checkpoints, the children of a map and the records of external calls all use these functions.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from burr_core.errors import ErrorStandIn, SerdeError
from burr_core.serde.attributes import (
    attributes_of,
    copy_attributes,
    data_attributes_of,
    serialize_where_possible,
    set_attributes,
)
from burr_core.serde.class_names import class_name, class_name_for_spans, loaded_class
from burr_core.serde.codec import Codec, Convert, FindClass, Options, Shape, Stored, tagged
from burr_core.serde.codecs.records import RECORD_CODEC, has_declared_fields
from burr_core.serde.dispatch import deserialize, serialize
from burr_core.serde.type_names import TypeName, unknown_type

_MAX_GROUP_DEPTH = 8
_MAX_ERRORS_IN_A_GROUP = 100

# The ways in which an exception's arguments can follow from its message, by their names in a type
# name's detail. A `KeyError` quotes its argument.
_ARGUMENTS_FROM_MESSAGE: dict[str, Convert] = {
    "": lambda message: [message],
    "no arguments": lambda message: [],
    "quoted": lambda message: [ast.literal_eval(message)],
}
# These are the details for a dataclass, whose `args` are its fields if it got them by position.
_FIELDS_AS_ARGUMENTS = "fields"
_FIELDS_ONLY = "fields and no arguments"


def _built_in_base(cls: type) -> Any:
    """Return the nearest built-in class, whose constructor sets such fields as `errno`."""
    return next(base for base in cls.__mro__ if base.__module__ == "builtins")


def arguments_of(error: BaseException) -> list[Any]:
    """Return the arguments from which `make_error` makes this error again."""
    return list(_built_in_base(type(error)).__reduce__(error)[1])


def make_error(cls: type, arguments: Sequence[Any], attributes: Mapping[str, Any]) -> BaseException:
    """Return an exception of this class, without running any constructor of the user's."""
    base = _built_in_base(cls)
    error: BaseException = base.__new__(cls, *arguments)
    base.__init__(error, *arguments)
    set_attributes(error, attributes)
    return error


def stand_in_for(error: BaseException) -> ErrorStandIn:
    """Return an error that keeps only the name of this one's class and its message."""
    return ErrorStandIn(type(error).__qualname__, str(error))


def errors_in(error: BaseException, depth: int = 0) -> list[BaseException]:
    """Return the errors inside an exception group and its subgroups. Other errors have none."""
    is_group = any(base.__name__ == "BaseExceptionGroup" for base in type(error).__mro__)
    if not is_group or depth > _MAX_GROUP_DEPTH:
        return []
    errors = []
    for member in getattr(error, "exceptions", ())[:_MAX_ERRORS_IN_A_GROUP]:
        errors += errors_in(member, depth + 1) or [member]
    return errors


def message_of(error: BaseException) -> str:
    """Return an error's message, followed by those of the errors in it if it is a group."""
    try:
        message = str(error)[:]  # The slice makes a plain text of a subclass of `str`.
    except Exception:
        message = "<its __str__ raised>"
    inner = "; ".join(map(_class_and_message, errors_in(error)))
    return f"{message}: {inner}" if inner else message


def _class_and_message(error: BaseException) -> str:
    name, message = type(error).__qualname__, message_of(error)
    return f"{name}: {message}" if message else name


class ExceptionCodec(Codec):
    """Stores a caught exception, and shows it as its class and message.

    An exception that would not come back with the same message is stored as an `ErrorStandIn`.
    """

    tags = ("py.error",)
    kinds = ("error",)
    shape = Shape.CONTAINER

    def handles(self, cls: type) -> bool:
        return issubclass(cls, BaseException)

    def store(self, value: Any, options: Options) -> Any:
        with contextlib.suppress(Exception):
            stored = self._store_parts(value, options)
            if str(self.load(stored, options)) == str(value):
                return stored
        return self._store_parts(stand_in_for(value), {})

    def _store_parts(self, error: BaseException, options: Options) -> Stored:
        return tagged(
            "py.error",
            cls=class_name(type(error)),
            args=serialize(arguments_of(error), **options),
            value=serialize_where_possible(data_attributes_of(error), options),
            message=str(error),
        )

    def load(self, stored: Stored, options: Options) -> Any:
        try:
            cls = loaded_class(stored["cls"], self.handles)
        except SerdeError:  # A library's errors are often imported only by the action that met one.
            if "message" not in stored:
                raise
            qualified_name = stored["cls"].partition(":")[2].partition("@")[0]
            return ErrorStandIn(qualified_name, stored["message"])
        attributes = {name: deserialize(item, **options) for name, item in stored["value"].items()}
        return make_error(cls, deserialize(stored["args"], **options), attributes)

    def plain(self, stored: Stored, as_plain: Convert) -> Any:
        return f"{stored['cls'].partition(':')[2]}: {stored.get('message', stored['args'])}"

    def is_copied(self, cls: type, level: Any) -> bool:
        return has_declared_fields(cls) and RECORD_CODEC.is_copied(cls, level)

    def copy(self, value: Any, copy_item: Convert) -> Any:
        return make_error(type(value), arguments_of(value), attributes_of(value))

    def copy_contents(self, copied: Any, copy_item: Convert) -> None:
        copy_attributes(copied, copy_item)

    def show(self, value: Any) -> Any:
        # The message of an exception that is also a dataclass would reveal its private fields.
        if has_declared_fields(type(value)):
            return RECORD_CODEC.show(value)
        return _class_and_message(value)

    def has_private_part(self, value: Any) -> bool:
        return has_declared_fields(type(value)) and RECORD_CODEC.has_private_part(value)

    def type_name(self, value: Any) -> TypeName:
        if has_declared_fields(type(value)):
            return _type_name_of_record(value)
        if data_attributes_of(value):
            return unknown_type(value)
        arguments, message = arguments_of(value), message_of(value)
        if not arguments:
            detail = "no arguments"
        elif len(arguments) > 1 or type(arguments[0]) not in (str, int):
            return unknown_type(value)
        elif arguments == [message]:
            detail = ""
        elif repr(arguments[0]) == message:
            detail = "quoted"
        else:
            return unknown_type(value)
        return TypeName("error", detail, class_name_for_spans(value.__class__))

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        cls = find_class(name, self.handles)
        if name.detail in (_FIELDS_AS_ARGUMENTS, _FIELDS_ONLY):
            arguments = list(shown.values()) if name.detail == _FIELDS_AS_ARGUMENTS else []
            return make_error(cls, arguments, shown)
        return make_error(cls, _ARGUMENTS_FROM_MESSAGE[name.detail](shown.partition(": ")[2]), {})


def _type_name_of_record(error: Any) -> TypeName:
    """Name the type of an exception that is also a dataclass, and so is shown by its fields."""
    fields, arguments = RECORD_CODEC.show(error), arguments_of(error)
    if fields.keys() != data_attributes_of(error).keys() or RECORD_CODEC.has_private_part(error):
        return unknown_type(error)
    if not arguments:
        detail = _FIELDS_ONLY
    elif list(map(id, arguments)) == list(map(id, fields.values())):
        detail = _FIELDS_AS_ARGUMENTS
    else:
        return unknown_type(error)
    return TypeName("error", detail, class_name_for_spans(error.__class__))


CODECS = [ExceptionCodec()]
