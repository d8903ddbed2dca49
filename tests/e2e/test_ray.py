import json
import tempfile

from tests.core.maps import attempts
from tests.e2e.servers import eventually
from tests.support import run_python

PROGRAM = """
    import json, sys
    from functools import partial
    from pathlib import Path
    import ray
    from opentelemetry import trace
    import burr_otel
    from burr_core.integrations.ray import RayExecutor
    from burr_core.persistence.postgres import PostgreSQLPersister
    from tests.core.maps import Squares, start
    from tests.support import looping

    ray.init(
        "local", num_cpus=2, num_gpus=0, resources={"TPU": 0}, include_dashboard=False,
        object_store_memory=100_000_000, _node_ip_address="127.0.0.1", _temp_dir=sys.argv[2],
    )
    provider = burr_otel.configure("on-ray")
    store = PostgreSQLPersister(sys.argv[1], "on_ray")
    store.initialize()
    outcomes = []

    def attempt(executor):
        builder = looping(Squares(), store, state=start(Path.cwd()), hooks=[burr_otel.OTelHook()])
        with provider.get_tracer("test").start_as_current_span("request") as span:
            try:
                outcome = builder.with_parallel_executor(executor).build().step()[2]["squares"]
            except Exception as error:
                outcome = type(error).__name__
        outcomes.append([outcome, f"{span.context.trace_id:032x}"])

    for trap, retries in [("kill 3", 0), ("fail 3", 3), ("kill 3", 3)]:
        Path(trap).touch()
        attempt(partial(RayExecutor, max_retries=retries))
    Path("outcomes").write_text(json.dumps([outcomes, store.list_app_ids(None)]))
    store.cleanup()
    ray.shutdown()
"""


def test_a_map_on_ray_whose_worker_is_killed(tmp_path, postgres, jaeger, collector):
    # Without this file Ray asks the cloud metadata services where it is, even with reporting off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    on_loopback = {
        "HOME": tmp_path,
        "RAY_USAGE_STATS_ENABLED": 0,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,
    }
    with tempfile.TemporaryDirectory() as short_path:  # Ray puts sockets in it
        run_python(
            PROGRAM,
            tmp_path,
            postgres.conninfo,
            short_path,
            **on_loopback,
            **collector.variables("http/protobuf"),
        )
    outcomes, app_ids = json.loads((tmp_path / "outcomes").read_text())
    assert [outcome for outcome, _ in outcomes] == ["WorkerCrashedError", "KeyError", [1, 4, 9]]
    assert attempts(tmp_path) == [1, 2, 3, 3, 3, 3]
    assert len(app_ids) == 4

    def children_under_the_map_step(trace_id):
        spans = jaeger.trace(trace_id)
        map_steps = [span["spanId"] for span in spans if span["name"] == "work"]
        return sum(span.get("parentSpanId") in map_steps for span in spans)

    eventually(
        lambda: [children_under_the_map_step(trace_id) for _, trace_id in outcomes] == [2, 1, 1]
    )
