"""This module parses the values of command-line options.

Each parser is a `type` for argparse: it returns the value in a text, or raises `ArgumentTypeError`.
So a mistake is reported before any file is read. The filters' parsers are in `analysis/filters.py`.
"""

from __future__ import annotations

import json
import re
from argparse import ArgumentTypeError
from collections.abc import Callable

from burr_otel.analysis.expressions import ExpressionSyntaxError
from burr_otel.history.times import to_nanoseconds

DEFAULT_JAEGER = "http://localhost:16686"
DEFAULT_PORT = 7341
MAX_DAYS = 3650
"""How far back a search of Jaeger may go."""

_STEP_RANGE = re.compile(r"(?P<first>\d*) *(?P<separator>:|\.\.|(?<=\d)-)? *(?P<last>\d*)")


def argument_type(parse: Callable[[str], object]) -> Callable[[str], object]:
    """Wrap a parser that raises ValueError, so that argparse shows the message of that error."""

    def parse_argument(text: str) -> object:
        try:
            return parse(text)
        except ExpressionSyntaxError as error:
            raise ArgumentTypeError(f"{error} In a shell, quote it.") from None
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None

    return parse_argument


def url(text: str) -> str:
    """Return `text` if it is an HTTP or HTTPS URL."""
    if not re.match(r"https?://\S+$", text):
        raise ArgumentTypeError(f"expected a URL such as {DEFAULT_JAEGER}")
    return text


def header(text: str) -> tuple[str, str]:
    """Return the name and the value of an HTTP header, written as `Name: value` or `Name=value`."""
    match = re.fullmatch(r"([\w-]+)[:=] *([ -~]+)", text.strip(), re.ASCII)
    if match is None:
        # The message does not repeat the text, which may hold a secret.
        raise ArgumentTypeError("expected 'Name: value', in ASCII")
    return match[1], match[2]


def positive_up_to(maximum: int, number_type: Callable[[str], float]) -> Callable[[str], float]:
    """Return a parser of an `int` or a `float` that is above 0 and at most `maximum`."""

    def number(text: str) -> float:  # argparse shows this name, in "invalid number value".
        value = number_type(text)
        if not 0 < value <= maximum:
            raise ArgumentTypeError(f"expected a number above 0 and up to {maximum:,}")
        return value

    return number


def step_range(text: str) -> tuple[int | None, int | None]:
    """Return the first and the last sequence id of a range, with None for an open end.

    The forms are `10:20`, `10:`, `:20` and `15`. `10..20` works too, and so does `10-20`, which is
    how `show` prints the attempts of an action.
    """
    match = _STEP_RANGE.fullmatch(text.strip())
    if match and match["first"] and not (match["separator"] or match["last"]):
        return int(match["first"]), int(match["first"])
    if not (match and match["separator"] and (match["first"] or match["last"])):
        raise ArgumentTypeError("expected sequence ids such as 10:20, 10:, :20 or 15")
    first = int(match["first"]) if match["first"] else None
    last = int(match["last"]) if match["last"] else None
    if first is not None and last is not None and first > last:
        raise ArgumentTypeError(f"{first} is after {last}")
    return first, last


def count(text: str) -> int:
    """Return a whole number that is 0 or more."""
    if not text.isdecimal():
        raise ArgumentTypeError("expected a whole number from 0 up")
    return int(text)


def moment(text: str) -> str:
    """Return `text` if it is a time, such as `90d` or `2026-03-01`."""
    try:
        to_nanoseconds(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    return text


def port(text: str) -> int:
    """Return a TCP port number."""
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError("expected a number from 0 to 65535")
    return int(text)


def assignment(text: str) -> tuple[str, str]:
    """Return the key of `KEY=JSON`, and the text of its value, which is not parsed here."""
    key, equals_sign, value = text.partition("=")
    if not (key.strip() and equals_sign):
        raise ArgumentTypeError("""expected KEY=JSON, such as amount=5 or 'name="Ada"'""")
    return key.strip(), value


def answer(text: str) -> tuple[str, object]:
    """Return the name of the function in `NAME=JSON`, and the value that it is to return."""
    name, equals_sign, value = text.partition("=")
    if not (name.strip() and equals_sign):
        raise ArgumentTypeError("""expected NAME=JSON, such as pay=true or 'pay={"id": 1}'""")
    try:
        return name.strip(), json.loads(value)
    except ValueError as error:
        raise ArgumentTypeError(
            f"the answer for {name.strip()} is not JSON ({error}). "
            f"""A text needs quotes, as in '{name.strip()}="paid"'"""
        ) from None
