"""What the command line's options take."""

from __future__ import annotations

import re
from argparse import ArgumentTypeError
from collections.abc import Callable

DEFAULT_JAEGER = "http://localhost:16686"
DEFAULT_PORT = 7341


def url(text: str) -> str:
    if not re.match(r"https?://\S+$", text):
        raise ArgumentTypeError(f"expected a URL such as {DEFAULT_JAEGER}")
    return text


def header(text: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"([\w-]+)[:=] *([ -~]+)", text.strip(), re.ASCII)):
        raise ArgumentTypeError("expected 'Name: value', in ASCII")  # it may be a secret
    return found[1], found[2]


def up_to(most: int, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < kind(text) <= most:
            raise ArgumentTypeError(f"expected a number above 0 and up to {most:,}")
        return kind(text)

    return number


def argument_type(parse: Callable[[str], object]) -> Callable[[str], object]:
    """Wrap a parser that raises ValueError, so that argparse shows the message of that error."""

    def parse_argument(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None

    return parse_argument


def step_range(text: str) -> tuple[int | None, int | None]:
    """`10:20` with both ends, `10:`, `:20` or `15`. Also `10-20`, as `show` prints attempts."""
    found = re.fullmatch(r"(\d*) *(:|\.\.|(?<=\d)-)? *(\d*)", text.strip())
    if not found or not (found[1] or found[3]) or (found[3] and not found[2]):
        raise ArgumentTypeError("expected sequence ids such as 10:20, 10:, :20 or 15")
    first, last = (int(n) if n else None for n in (found[1], found[3] if found[2] else found[1]))
    if first is not None and last is not None and first > last:
        raise ArgumentTypeError(f"{first} is after {last}")
    return first, last


def count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError("expected a whole number from 0 up")
    return int(text)


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError("expected a number from 0 to 65535")
    return int(text)


def assignment(text: str) -> tuple[str, str]:
    key, sign, value = text.partition("=")
    if not (key.strip() and sign):
        raise ArgumentTypeError("""expected KEY=JSON, such as amount=5 or 'name="Ada"'""")
    return key.strip(), value
