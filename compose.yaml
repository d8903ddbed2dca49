# A Collector on localhost:4317 (gRPC) and :4318 (HTTP), and Jaeger on http://localhost:16686.
name: burr-otel

services:
  # A new volume belongs to root, and both images run as 10001.
  volume-owner:
    image: busybox:1.37.0
    command: [chown, "10001:10001", /queue, /traces]
    volumes: [queue:/queue, traces:/traces]

  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config, /etc/burr-otel/collector-config.yaml]
    user: "10001:10001"
    mem_limit: 512m
    restart: unless-stopped
    environment:
      COLLECTOR_GRPC_ENDPOINT: 0.0.0.0:4317
      COLLECTOR_HTTP_ENDPOINT: 0.0.0.0:4318
      COLLECTOR_QUEUE_DIR: /queue
      JAEGER_OTLP_ENDPOINT: http://jaeger:14318
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes:
      - ./collector-config.yaml:/etc/burr-otel/collector-config.yaml:ro
      - queue:/queue
    depends_on:
      volume-owner: {condition: service_completed_successfully}
      jaeger: {condition: service_started}

  jaeger:
    image: cr.jaegertracing.io/jaegertracing/jaeger:2.21.0
    command: [--config, /etc/burr-otel/config.yaml]
    user: "10001:10001"
    restart: unless-stopped
    environment:
      JAEGER_DATA_DIR: /traces
      JAEGER_RETENTION: ${JAEGER_RETENTION:-720h} # 30 days
      JAEGER_OTLP_LISTEN: 0.0.0.0:14318
      JAEGER_UI_LISTEN: 0.0.0.0:16686
      JAEGER_UI_CONFIG: /etc/burr-otel/ui.json
    ports: ["127.0.0.1:16686:16686"]
    volumes:
      - ./jaeger:/etc/burr-otel:ro
      - traces:/traces
    depends_on:
      volume-owner: {condition: service_completed_successfully}

volumes:
  queue:
  traces:
