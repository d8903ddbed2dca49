#!/usr/bin/env bash
# Builds or installs the servers that these tests run, once, and prints the folder that holds them.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)

# PostgreSQL refuses to run as root, so root's cache must be where another user can read it.
if [ "$(id -u)" = 0 ]; then base=/var/cache; else base=${XDG_CACHE_HOME:-$HOME/.cache}; fi
version=$(cat "$here/install.sh" "$here"/collector/* | cksum | cut -d' ' -f1)
cache=${E2E_CACHE:-$base/burr-otel}/$version
mkdir -p "$cache"

need() { command -v "$1" >/dev/null || { echo "make e2e needs $1 on the PATH." >&2; exit 1; }; }

{
  if [ ! -x "$cache/otelcol" ]; then
    need go
    echo "Building the Collector."
    mkdir -p "$cache/collector-source"
    cp "$here"/collector/* "$cache/collector-source"
    (cd "$cache/collector-source" && go build -mod=mod -o "$cache/otelcol" .)
  fi

  # Jaeger 2.12. Built from source it has the API, and a placeholder in place of the UI.
  if [ ! -x "$cache/jaeger" ]; then
    need go
    echo "Building Jaeger."
    mkdir -p "$cache/jaeger-source"
    (
      cd "$cache/jaeger-source"
      [ -f go.mod ] || go mod init jaeger-build
      go get -tool github.com/jaegertracing/jaeger/cmd/jaeger@v1.75.0
      go build -o "$cache/jaeger" github.com/jaegertracing/jaeger/cmd/jaeger
    )
  fi

  # Jaeger 1.31 supplies the real UI.
  if [ ! -f "$cache/conda/.complete" ]; then
    need micromamba
    micromamba create --quiet --yes --prefix "$cache/conda" --override-channels --channel conda-forge \
      jaeger-all-in-one=1.31 docker-compose postgresql
    touch "$cache/conda/.complete"
  fi

  # Phoenix needs an older OpenTelemetry than ours.
  if [ ! -f "$cache/phoenix/.complete" ]; then
    echo "Installing Phoenix."
    "${PYTHON:-python3}" -m venv "$cache/phoenix"
    "$cache/phoenix/bin/pip" install --quiet arize-phoenix==20.26.1 'opentelemetry-sdk<1.45'
    touch "$cache/phoenix/.complete"
  fi
} >&2

echo "$cache"
