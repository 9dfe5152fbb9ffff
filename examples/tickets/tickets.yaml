name: tickets
plugins:
  embedded:
    listen: ${PORT:-4222} # only for client commands
    store_dir: ${TICKETS_DATA:-data}/nats
  auth:
    # This default is public. Set a secret of your own before anyone else can reach the service.
    secret: ${TICKETS_SECRET:-only-for-trying-out-the-tickets-example}
  outbox:
    dialect: sqlite
    driver: sqlite
    dsn: ${TICKETS_DATA:-data}/tickets.db?_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)
  cron:
    zone: Europe/Berlin

  tickets:
    hold: ${HOLD:-10m}
    posters: ${TICKETS_DATA:-data}/posters
    report: ${REPORT:-0 3 * * *}
    price_weight: 100

  gateway:
    address: 127.0.0.1:${HTTP_PORT:-8080}
    routes:
      - {method: PUT, path: "/shows/{show}/price", pattern: "topic:prices,cmd:set", claims: &tenant {tenant: tenant}}
      - {method: GET, path: "/shows/{show}/price", pattern: "topic:prices,cmd:get", claims: *tenant}
      - {method: PUT, path: "/shows/{show}/poster", pattern: "topic:posters,cmd:put", claims: *tenant, max_upload: 50MB}
      - {method: GET, path: "/shows/{show}/poster", pattern: "topic:posters,cmd:get", claims: *tenant}
      - {path: "/shows/{show}/feed", durable: tickets.changed, claims: *tenant}
      - {path: "/shows/{show}/holds", pattern: "topic:seats,cmd:hold", status: 201, claims: &user {tenant: tenant, user: sub}}
      - {path: "/tickets/{id}/confirm", pattern: "topic:seats,cmd:confirm", claims: *user}
      - {method: GET, path: "/tickets/{id}", pattern: "topic:seats,cmd:get", claims: *user}
