"""An agent for several users, and ways to look for what an erasure has left."""

import gzip
import json
from pathlib import Path

import burr_otel
from burr_core import ApplicationBuilder, action
from burr_otel.reading import read_files
from burr_otel.setup.file_exporter import FileExporter, encode
from tests.otel.captured import capturing


class Shop:
    """Runs conversations whose spans go to a file, and whose checkpoints go to a store."""

    def __init__(self, traces, store):
        self.traces, self.store = traces, store
        self.spans = capturing()
        self.tracer = self.spans.tracer

    def turn(self, user, app_id, text, during=None, stored=True, parent=None, **resume):
        """Add `text` to a conversation in one step, which also calls `during`."""

        @action(reads=["said"], writes=["said"])
        def listen(state):
            with self.tracer.start_as_current_span("library"):
                with self.tracer.start_as_current_span("query", attributes={"text": text}):
                    pass
                if during is not None:
                    during()
            return state.append(said=text)

        builder = (
            ApplicationBuilder()
            .with_actions(listen)
            .with_transitions(("listen", "listen"))
            .with_identifiers(app_id=app_id, partition_key=user)
            .with_hooks(self.spans.hook())
        )
        if parent is not None:
            builder.with_spawning_parent(parent[1], 0, parent[0])
        if stored:
            builder.initialize_from(self.store, True, {"said": []}, "listen", **resume)
            builder.with_state_persister(self.store)
        else:
            builder.with_state(said=[]).with_entrypoint("listen")
        builder.build().run(halt_after=["listen"])

    def request(self, user, app_id, text, during=None):
        """Take a turn below the span of a web request."""
        with self.tracer.start_as_current_span("POST", attributes={"url": f"/{user}?q={text}"}):
            self.turn(user, app_id, text, during)

    def rate(self, app_id, comment, **options):
        burr_otel.feedback(app_id, "stars", 1, comment=comment, hook=self.spans.hook(), **options)

    def take_spans(self):
        """Return the spans since the last call, in the order in which they ended."""
        spans = sorted(self.spans.finished, key=lambda span: span.end_time)
        self.spans.clear()
        return spans

    def write(self, path=None, per_line=1000, spans=None):
        spans = spans or self.take_spans()
        for start in range(0, len(spans), per_line):
            FileExporter(str(path or self.traces)).export(spans[start : start + per_line])

    def two_users(self):
        """Return one OTLP document in which Amy's spans lie before, between and after Bob's."""
        for number in range(2):
            self.request("amy-key", "amy-app", f'amy-text {number} é漢😀 "\\')
            self.request("bob-key", "bob-app", f'bob-text {number} é漢😀 "\\')
        self.rate("amy-app", "amy-comment")
        return encode(self.take_spans())

    def stored(self):
        return {(app.partition_key, app.app_id) for app in self.store.list_apps()}


def files_with(text, *places):
    """Return the names of the files in `places` whose bytes have `text`."""
    found = []
    for place in map(Path, places):
        for path in [place, *place.rglob("*")]:
            if path.is_file():
                data = path.read_bytes()
                if path.suffix == ".gz":
                    data = gzip.decompress(data)
                if text.encode() in data:
                    found.append(path.name)
    return found


def all_spans(*places):
    """Return the keys of all the spans, from files that must have no damage."""
    spans = read_files(places)
    assert (spans.gaps, spans.warnings) == ([], [])
    return {*spans.runs, *spans.steps, *spans.parents}


def line_of(document):
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"
