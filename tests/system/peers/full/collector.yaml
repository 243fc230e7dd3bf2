# The parts of OpenTelemetry's collector that the tests need, for its builder.
dist: {name: collector}
receivers:
  - gomod: go.opentelemetry.io/collector/receiver/otlpreceiver v0.166.0
exporters:
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/exporter/fileexporter v0.166.0
