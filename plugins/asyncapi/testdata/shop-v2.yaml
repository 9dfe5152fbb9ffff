asyncapi: 2.6.0
info:
  title: Shop
  version: 1.0.0
channels:
  orders:
    publish:
      operationId: placeOrder
      bindings:
        nats:
          queue: placers
      message:
        $ref: "#/components/messages/place"
  user.{id}.seen:
    parameters:
      id:
        schema:
          type: string
    subscribe:
      operationId: userSeen
      traits:
        - $ref: "#/components/operationTraits/workers"
  orders.placed:
    subscribe:
      operationId: announceOrder
components:
  messages:
    place:
      payload:
        properties:
          cmd:
            enum: [place]
  operationTraits:
    workers:
      bindings:
        nats:
          queue: workers
          bindingVersion: 0.1.0
