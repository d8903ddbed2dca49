"""This package is the `burr-otel` command.

`command_table` lists the commands with their options and help, and `arguments` parses the command
line. `commands` picks the command's function and prints what it returns. Such a function takes an
`Invocation` and returns an `Answer`. The functions are in `trace_commands`, `replay_commands`,
`viewer_commands` and `demo`.
"""

from burr_otel.cli.commands import main, run_and_exit

__all__ = ["main", "run_and_exit"]
