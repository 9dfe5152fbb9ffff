// A Hemera service for the tests: node peer.js URL
// It serves the topics node, mixed, news, natss.feed and user.*, and makes calls on the tests' behalf.
'use strict'

const Hemera = require('nats-hemera')
const nats = require('nats').connect(process.argv[2])
// Everything is logged, so that the tests can see what a log would hold.
const hemera = new Hemera(nats, { name: 'peer', logLevel: 'trace', prettyLog: false, logger: process.stderr, timeout: 20000 })
const OutOfStock = Hemera.createError('OutOfStock')
const heard = []

const describe = err => ({ ...err, name: err.name, message: err.message, isError: err instanceof Error, known: err instanceof OutOfStock })

hemera.ready(() => {
  hemera.add('topic:node,cmd:add', (req, reply) => reply(null, req.a + req.b))
  hemera.add('topic:node,cmd:nothing', (req, reply) => reply())
  hemera.add('topic:node,cmd:bigint', (req, reply) => reply(null, { n: 1n }))
  hemera.add('topic:node,cmd:silent', (req, reply) => {})
  hemera.add('topic:node,cmd:heard', (req, reply) => reply(null, heard))
  hemera.add('topic:mixed,cmd:who', (req, reply) => reply(null, 'node'))
  hemera.add({ topic: 'news', pubsub$: true }, req => { heard.push(req.text) })

  // A handler as it is written for hemera-nats-streaming.
  hemera.add('topic:natss.feed', (req, reply) => {
    heard.push(`${req.data.sequence}: ${req.data.message.text}`)
    reply()
  })

  hemera.add('topic:node,cmd:context', function (req, reply) {
    reply(null, { message: req, meta: this.meta$, delegate: this.delegate$, trace: this.trace$ })
  })

  hemera.add('topic:user.*,cmd:who', (req, reply) => reply(null, 'node ' + req.topic))

  hemera.add('topic:node,cmd:stamp', function (req, reply) {
    for (let n = 1; n <= req.a; n++) {
      this.meta$.stamp = { n }
      this.reply.next(req.failAt === n ? new OutOfStock('no stock') : n)
    }
  })

  hemera.add('topic:node,cmd:fail', (req, reply) => {
    reply(Object.assign(new OutOfStock('no stock'), { code: 'E_STOCK', details: { sku: 'a' } }))
  })

  hemera.add('topic:node,cmd:count', function (req, reply) {
    for (let i = 1; i <= req.to; i++) this.reply.next(i === req.failAt ? new Error('skipped') : i)
  })

  // A nested call, whose outcome is passed on.
  hemera.add('topic:node,cmd:forward', function (req, reply) {
    this.act(req.to, reply)
  })

  // A call from outside any chain. It reports the first req.replies outcomes as data.
  hemera.add('topic:node,cmd:act', function (req, reply) {
    this.meta$ = {}
    this.trace$ = {}
    if (req.to.pubsub$) {
      this.act(req.to)
      return reply(null, [])
    }
    const outcomes = []
    this.act(req.to, function (err, result) {
      outcomes.push({ result, error: err ? describe(err) : undefined, meta: this.meta$, trace: this.trace$ })
      if (outcomes.length === (req.replies || 1)) reply(null, outcomes)
    })
  })

  nats.flush(() => console.log('ready'))
})

process.stdin.on('end', () => process.exit(0)).resume()
