# One NATS server of three. Any other cluster with JetStream does as well.
name: ${NODE}
plugins:
  embedded:
    listen: ${PORT}
    store_dir: ${SHOP_DATA:-../../data}/${NODE}
    config_file: node.conf
