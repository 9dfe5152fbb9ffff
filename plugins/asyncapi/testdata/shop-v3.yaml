asyncapi: 3.0.0
info:
  title: Shop
  version: 1.0.0
channels:
  orders:
    address: orders
    messages:
      place:
        payload:
          properties:
            cmd:
              const: place
  seen:
    address: user.{id}.seen
    parameters:
      id: {}
  placed:
    address: orders.placed
operations:
  placeOrder:
    action: receive
    channel:
      $ref: "#/channels/orders"
    traits:
      - bindings:
          nats:
            queue: overridden
    bindings:
      nats:
        queue: placers
        bindingVersion: 0.1.0
  userSeen:
    action: receive
    channel:
      $ref: "#/channels/seen"
    bindings:
      $ref: "#/components/operationBindings/workers"
  announceOrder:
    action: send
    channel:
      $ref: "#/channels/placed"
components:
  operationBindings:
    workers:
      nats:
        queue: workers
