plugins:
  gateway:
    address: 127.0.0.1:8080
    routes:
      - {method: GET, path: "/stock/{sku}", pattern: "topic:stock,cmd:count"}
      - {method: POST, path: "/stock/{sku}/take", pattern: "topic:stock,cmd:take"}
