# An OpenTelemetry Collector (contrib distribution) that writes the spans of all workers to one
# folder, for `burr-otel --traces`. See docs/reference/servers.md.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC_ENDPOINT:-localhost:4317}
      http:
        endpoint: ${env:COLLECTOR_HTTP_ENDPOINT:-localhost:4318}

processors:
  # Past the limit, senders are told to retry. Keep it near 80% of the container's memory.
  # Add no batch processor: it would acknowledge spans that are not yet in the file.
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:COLLECTOR_MEMORY_MIB:-400}

exporters:
  file:
    path: ${env:COLLECTOR_TRACES_DIR:-/var/lib/otelcol/traces}/traces.jsonl
    create_directory: true
    directory_permissions: "0750" # the files are always 0644, so the folder keeps others out
    # With rotation, the exporter continues its file after a restart, and buffers nothing.
    # Without it, the exporter empties the file when it starts. `append` excludes rotation.
    rotation:
      max_megabytes: ${env:COLLECTOR_FILE_MEGABYTES:-100}
      max_days: ${env:COLLECTOR_RETENTION_DAYS:-30}
      max_backups: 0 # no limit; the default of 100 would delete files before their time

service:
  telemetry:
    metrics:
      level: ${env:COLLECTOR_METRICS_LEVEL:-normal} # its own, on localhost:8888
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [file]
