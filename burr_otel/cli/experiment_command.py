"""Implements the `experiment` command, which passes its options to the library."""

from __future__ import annotations

import shlex
from dataclasses import replace

from burr_otel import replay as library
from burr_otel.analysis import Found, search
from burr_otel.cli.answer import CHANGED, INCOMPLETE, INTERRUPTED, SUCCESS, Answer
from burr_otel.cli.fork_command import parse_state_value
from burr_otel.cli.invocation import Invocation
from burr_otel.cli.user_code import optional_store, running_user_code
from burr_otel.views import experiments as view
from burr_otel.views.terminal import Terminal


def experiment(invocation: Invocation) -> Answer:
    """Run the apps that pass the filters again, out of the named ones or else out of all."""
    options, bar = invocation.options, invocation.source.bar
    if options.output is not None:
        invocation.source.refuse_as_output(options.output, "experiment")

    def warn(warning: str) -> None:
        bar.hide()
        invocation.warn(warning)

    with optional_store(options) as store, running_user_code(disable_telemetry=True):
        result = library.experiment(
            options.agent,
            _chosen_apps(invocation),
            options.score,
            store=store,
            max_calls=options.max_calls,
            jobs=options.jobs,
            output=options.output,
            values={key: parse_state_value(key, text, None) for key, text in options.set},
            live=options.live,
            answers=dict(options.answer),
            guard=options.guard,
            ignore=options.ignore,
            progress=bar.show,
            warn=warn,
        )

    def print_text(out: Terminal) -> None:
        view.print_experiment(out, result)
        if result.file is not None:
            out.line(
                f"Wrote {result.file}, which may hold personal data. "
                f"To view it: burr-otel ui --traces {shlex.quote(result.file)}"
            )

    status = SUCCESS
    if result.is_interrupted:
        status = INTERRUPTED
    elif result.has_regression:
        status = CHANGED
    elif result.stopped:
        status = INCOMPLETE
    return Answer(print_text, lambda: view.as_json(result), result.gaps, status)


def _chosen_apps(invocation: Invocation) -> Found:
    options, archive = invocation.options, invocation.source.archive
    if not options.apps:
        return search(archive, **invocation.filters())
    wanted = [(options.partition, app_id) for app_id in options.apps]
    history = archive.history(*wanted, with_originals=options.output is not None)
    named = dict.fromkeys(history.app(app_id, options.partition) for app_id in options.apps)
    found = search(history, **invocation.filters())
    matches = {summary.key: summary for summary in found.summaries}
    keys = [(app.partition_key, app.app_id) for app in named]
    summaries = [matches[key] for key in keys if key in matches]
    gaps = [gap for summary in summaries for gap in summary.gaps]
    return replace(found, summaries=summaries, gaps=gaps)
