// Usage: peers.js PEER URL serves; peers.js PEER URL CALLERS MILLISECONDS ORDER calls.
const { setTimeout: sleep } = require('node:timers/promises')
const [peer, url, callers, millis, json] = process.argv.slice(2)

const total = order => ({ sum: order.a + order.b, lines: order.lines })
const add = order => (order.wait ? sleep(5).then(() => total(order)) : total(order))

// Each starts a service or a client, and gives the function that makes one call.
const peers = {
  async Hemera (serve) {
    const Hemera = require('nats-hemera')
    const hemera = new Hemera(require('nats1').connect(url), { logLevel: 'silent', timeout: 10000 })
    await hemera.ready()
    if (serve) hemera.add({ topic: 'hemera', cmd: 'add' }, async order => add(order))
    await new Promise(resolve => hemera.transport.flush(resolve))
    return async order => (await hemera.act({ topic: 'hemera', cmd: 'add', ...order })).data
  },
  async Moleculer (serve) {
    const { ServiceBroker } = require('moleculer')
    const broker = new ServiceBroker({ transporter: url, logger: false })
    if (serve) broker.createService({ name: 'math', actions: { add: ctx => add(ctx.params) } })
    await broker.start()
    await broker.waitForServices('math', 10000, 20)
    return order => broker.call('math.add', order)
  }
}

async function load (call, order, ms) {
  const times = []
  const start = performance.now()
  await Promise.all(Array.from({ length: Number(callers) }, async () => {
    for (let last = performance.now(); last - start < ms;) {
      const out = await call(order)
      if (out.sum !== order.a + order.b || out.lines.length !== order.lines.length) throw new Error('wrong answer')
      const now = performance.now()
      times.push(now - last)
      last = now
    }
  }))
  const Rate = times.length / (performance.now() - start) * 1000
  times.sort((a, b) => a - b)
  const nanos = share => Math.round(times[Math.floor(times.length * share)] * 1e6)
  return { Rate, P50: nanos(0.5), P99: nanos(0.99) }
}

async function main () {
  process.stdin.on('end', () => process.exit(0)).resume()
  const call = await peers[peer](!callers)
  if (!callers) return console.log('ready')
  const order = JSON.parse(json)
  await load(call, order, Number(millis)) // lets the JIT compile
  console.log(JSON.stringify(await load(call, order, Number(millis))))
}

main().catch(error => {
  console.error(error)
  process.exit(1)
})
