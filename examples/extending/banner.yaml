plugins:
  banner:
    repeat: ${REPEAT:-2}
    api_key: not-a-real-key
