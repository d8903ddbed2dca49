"""The placeholder for a value that the traces do not give exactly."""

from __future__ import annotations

from typing import Any


class NotKnown(BaseException):
    """A value that is not known was used. A user's `except Exception` must not hide that."""


class UnknownValue:
    """Stands for a value that is not known. Any use of it ends the evaluation."""

    def __init__(self, reason: str) -> None:
        self.__dict__[" reason"] = reason

    def _refuse(self, *arguments: Any) -> Any:
        raise NotKnown(self.__dict__[" reason"])

    __getattr__ = _refuse


_USES = "bool len iter contains getitem eq ne lt le gt ge hash repr str int float index neg pos abs"
_USES += " call format setitem delitem reversed round enter"
_OPERATORS = "add sub mul truediv floordiv mod pow"
for _use in (*_USES.split(), *(side + name for name in _OPERATORS.split() for side in ("", "r"))):
    setattr(UnknownValue, f"__{_use}__", UnknownValue._refuse)
