name: lyon
nats:
  url: nats://127.0.0.1:4222,nats://127.0.0.1:4223,nats://127.0.0.1:4224
plugins:
  telemetry:
    listen: 127.0.0.1:${OPS_PORT:-9467}
  validate:
  inventory:
    warehouses:
      lyon:
        cable: {quantity: 20, cents: 450}
        jack: {quantity: 100, cents: 120}
