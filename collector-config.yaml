# An OpenTelemetry Collector (contrib distribution) in front of Jaeger.
# See docs/reference/servers.md.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC_ENDPOINT:-localhost:4317}
      http:
        endpoint: ${env:COLLECTOR_HTTP_ENDPOINT:-localhost:4318}

processors:
  # Past the limit, senders are told to retry. Keep it near 80% of the container's memory.
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:COLLECTOR_MEMORY_MIB:-400}

  # Jaeger's Badger store refuses a span that has a value of about 65,000 bytes or more. This
  # Collector would retry it forever, and a few such spans would hold up all the others.
  transform/fit_badger:
    error_mode: ignore
    trace_statements:
      # Badger stores an array as one value, so another library's large arrays are split.
      - >-
        flatten(span.attributes)
        where span.attributes["burr.app_id"] == nil and Len(String(span.attributes)) > 60000
      - flatten(spanevent.attributes) where Len(String(spanevent.attributes)) > 60000
      - truncate_all(span.attributes, 60000)
      - truncate_all(spanevent.attributes, 60000)
      - truncate_all(resource.attributes, 60000)
      - >-
        replace_pattern(span.status.message, "(?s)^(.{1000}).*", "$$1")
        where Len(span.status.message) > 60000

extensions:
  file_storage:
    directory: ${env:COLLECTOR_QUEUE_DIR:-/var/lib/otelcol/queue}
    create_directory: true
    fsync: true # a span is acknowledged only once it is on disk
    compaction:
      on_start: true
      directory: ${env:COLLECTOR_QUEUE_DIR:-/var/lib/otelcol/queue}

exporters:
  otlp_http/jaeger:
    endpoint: ${env:JAEGER_OTLP_ENDPOINT:-http://localhost:14318}
    retry_on_failure:
      initial_interval: 1s
      max_elapsed_time: 0s # never give up on an accepted span
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: ${env:COLLECTOR_QUEUE_BYTES:-1073741824} # when it is full, senders retry
      # By bytes, not by count: spans that carry diffs differ a hundredfold in size.
      batch:
        sizer: bytes
        flush_timeout: 200ms
        min_size: 1048576
        max_size: 3145728

service:
  extensions: [file_storage]
  telemetry:
    metrics:
      level: ${env:COLLECTOR_METRICS_LEVEL:-normal} # its own, on localhost:8888
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, transform/fit_badger]
      exporters: [otlp_http/jaeger]
