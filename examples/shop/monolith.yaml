# Every service in one process, on the embedded server.
name: shop
plugins:
  embedded:
    listen: ${PORT:-4222} # only for client commands
    store_dir: ${SHOP_DATA:-data}/nats
  telemetry:
    listen: 127.0.0.1:${OPS_PORT:-9464}
  validate:
  requestmany:
  streaming:
  gateway:
    address: 127.0.0.1:${HTTP_PORT:-8080}

  orders:
  payments:
  tax:
  tax_de:
  inventory:
    warehouses:
      berlin:
        cable: {quantity: 5, cents: 450}
      lyon:
        cable: {quantity: 20, cents: 450}
        jack: {quantity: 100, cents: 120}
  mailer:
    dir: ${SHOP_DATA:-data}/receipts
