name: news
plugins:
  embedded:
    listen: 127.0.0.1:4222
    store_dir: data
    config_file: ${SERVER_CONFIG:-}
  streaming:
    expose: [news]
