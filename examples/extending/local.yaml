plugins:
  embedded:
    listen: 127.0.0.1:4222
