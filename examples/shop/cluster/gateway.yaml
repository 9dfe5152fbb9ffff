name: gateway
nats:
  url: nats://127.0.0.1:4222,nats://127.0.0.1:4223,nats://127.0.0.1:4224
plugins:
  telemetry:
    listen: 127.0.0.1:${OPS_PORT:-9464}
  gateway:
    address: 127.0.0.1:${HTTP_PORT:-8080}
