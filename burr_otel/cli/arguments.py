"""The command line's grammar."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable
from importlib.metadata import version

from burr_otel.reading import jaeger
from burr_otel.setup.configure import default_traces_file

DEFAULT_JAEGER = "http://localhost:16686"

_COMMANDS = {
    "demo": ("run a scripted agent, fork it, and read it back from its spans", ()),
    "runs": ("list the apps in the traces", ()),
    "show": ("an app's turns: steps, why each ran, diffs, errors, children", ("APP",)),
    "lineage": ("the fork tree that an app belongs to", ("APP",)),
    "diff": ("where two apps parted, and how they differ", ("APP", "OTHER")),
    "blame": ("every step that changed a key", ("APP", "KEY")),
    "state": ("the state after a step, rebuilt from spans", ("APP",)),
    "report": ("write one self-contained HTML page", ("APP",)),
}


def _url(text: str) -> str:
    if not re.match(r"https?://\S+$", text):
        raise argparse.ArgumentTypeError(f"expected a URL such as {DEFAULT_JAEGER}")
    return text


def _header(text: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"([\w-]+)[:=] *([ -~]+)", text.strip(), re.ASCII)):
        raise argparse.ArgumentTypeError("expected 'Name: value', in ASCII")  # it may be a secret
    return found[1], found[2]


def _up_to(most: int, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < kind(text) <= most:
            raise argparse.ArgumentTypeError(f"expected a number above 0 and up to {most:,}")
        return kind(text)

    return number


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="burr-otel",
        description="See what a stateful agent did, and why, from its traces.",
        epilog="Exit status: 0 answered, 1 error, 2 bad usage, 3 answered but incomplete.",
    )
    top.add_argument("--version", action="version", version=version("burr-otel"))
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, positionals) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(app=None, other=None, jaeger=None)
        for positional in positionals:
            command.add_argument(positional.lower(), metavar=positional)
        add = command.add_argument
        source = command.add_mutually_exclusive_group()
        source.add_argument(
            "--traces",
            metavar="FILE",
            default=default_traces_file(),
            help="OTLP JSON or JSON lines (default: %(default)s)",
        )
        if name != "demo":
            source.add_argument("--jaeger", metavar="URL", type=_url, help="read from Jaeger")
            add("--service", help="with --jaeger: search only this service")
            add(
                "--header",
                metavar="'NAME: VALUE'",
                type=_header,
                action="append",
                default=[],
                help="with --jaeger: send this header; may be repeated",
            )
            add(
                "--days",
                type=_up_to(3650, float),
                default=jaeger.DEFAULT_DAYS,
                help="with --jaeger: how far back (default: %(default)g)",
            )
            add(
                "--limit",
                type=_up_to(100_000, int),
                default=jaeger.DEFAULT_LIMIT,
                help="with --jaeger: traces a search (default: %(default)s)",
            )
            add("--partition", metavar="KEY", help="the app's partition key")
        add(
            "--jaeger-ui",
            metavar="URL",
            type=_url,
            default=os.environ.get("BURR_OTEL_JAEGER_UI") or None,
            help=f"where links point (default: --jaeger, or {DEFAULT_JAEGER})",
        )
        add("--json", action="store_true", help="answer in JSON")
        if name in ("diff", "report"):
            add("--other-partition", metavar="KEY", help="the second app's partition key")
        if name == "state":
            add("--at", metavar="N", type=int, help="a sequence id (default: the last)")
        if name == "report":
            add("-o", "--output", metavar="FILE", required=True)
            add(
                "--against",
                dest="other",
                metavar="APP",
                help="the other branch (default: the parent, or the first fork)",
            )
    return top
