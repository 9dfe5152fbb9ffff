name: tally-demo
plugins:
  embedded:
    listen: 127.0.0.1:${PORT:-4222}
  tally:
    slow: ${SLOW:-250ms}
