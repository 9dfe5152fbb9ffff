plugins:
  embedded:
    listen: 127.0.0.1:4222
  auth:
    secret: ${TOKEN_SECRET}
    routes:
      - {pattern: "topic:stock,cmd:count", public: true}
      - {pattern: "topic:stock,cmd:take", scopes: ["stock:write"]}
