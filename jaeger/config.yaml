# Jaeger 2 with its traces on disk, and the links of ui.json. See docs/reference/servers.md.
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:JAEGER_OTLP_LISTEN:-localhost:14318}

exporters:
  jaeger_storage_exporter:
    trace_storage: disk

extensions:
  jaeger_storage:
    backends:
      disk:
        badger:
          ephemeral: false
          directories:
            keys: ${env:JAEGER_DATA_DIR:-/var/lib/jaeger}
            values: ${env:JAEGER_DATA_DIR:-/var/lib/jaeger}
          ttl:
            spans: ${env:JAEGER_RETENTION:-720h} # counted from each span's arrival
  jaeger_query:
    storage:
      traces: disk
    enable_tracing: false
    ui:
      config_file: ${env:JAEGER_UI_CONFIG:-jaeger/ui.json}
    http:
      endpoint: ${env:JAEGER_UI_LISTEN:-localhost:16686}
    grpc:
      endpoint: ${env:JAEGER_QUERY_GRPC_LISTEN:-localhost:16685}

service:
  extensions: [jaeger_storage, jaeger_query]
  telemetry:
    metrics:
      level: none
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
