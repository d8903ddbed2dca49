# Jaeger 2 with its memory store, which forgets on a restart, and the links of ui.json.
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:JAEGER_OTLP_LISTEN:-localhost:14318}

exporters:
  jaeger_storage_exporter:
    trace_storage: memory

extensions:
  jaeger_storage:
    backends:
      memory:
        memory:
          max_traces: 100000
  jaeger_query:
    storage:
      traces: memory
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
