name: payments
nats:
  url: nats://127.0.0.1:4222,nats://127.0.0.1:4223,nats://127.0.0.1:4224
plugins:
  telemetry:
    listen: 127.0.0.1:${OPS_PORT:-9468}
  validate:
  payments:
