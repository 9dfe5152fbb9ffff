name: tally-demo
plugins: # both are enabled in code; write "off" after a name to disable it
  embedded:
    listen: ${LISTEN:-127.0.0.1:4222}
  tally:
    slow: ${SLOW:-5s}
