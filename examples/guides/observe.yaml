log:
  format: json
plugins:
  embedded:
    listen: 127.0.0.1:4222
  telemetry:
    listen: 127.0.0.1:9464
