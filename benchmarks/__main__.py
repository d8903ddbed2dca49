import argparse
import gc
import logging
from pathlib import Path

from benchmarks import (
    chart,
    checkpoints,
    command_line,
    fleet,
    model_calls,
    processes,
    profiling,
    redaction,
    replay,
    request,
    steps,
    viewer,
)

SECTIONS = {
    section.__name__: section
    for section in (
        request.request,
        request.request_postgres,
        request.request_shapes,
        steps.step,
        profiling.profile,
        steps.attribute_bytes,
        model_calls.recording,
        model_calls.conversation_bytes,
        fleet.fleet,
        fleet.reference,
        redaction.scanning,
        redaction.redaction_rates,
        steps.imports,
        steps.other_calls,
        checkpoints.checkpoints,
        checkpoints.long_conversation,
        checkpoints.embeddings,
        checkpoints.round_trips,
        processes.exporting,
        processes.memory,
        command_line.command_line,
        replay.replaying,
        replay.long_replays,
        viewer.viewing,
    )
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
parser.add_argument("--chart", type=Path, help="draw the figures of `request` in this SVG file")
options = parser.parse_args()

logging.disable(logging.WARNING)
gc.freeze()  # or each contestant would pay for collections over the others' modules
for name in options.only:
    print(SECTIONS[name].__doc__, flush=True)
    found = SECTIONS[name]()
    if name == "request" and options.chart:
        options.chart.write_text(chart.svg(found), encoding="utf-8")
