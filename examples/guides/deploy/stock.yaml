log:
  format: json
stop_timeout: 25s
plugins:
  embedded: off
  telemetry:
    listen: ${PROBE_ADDRESS}
nats:
  url: ${NATS_URL}
