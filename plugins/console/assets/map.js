// Who calls whom.
import { h } from './dom.js';
import { state } from './api.js';
import { box, layout } from './layout.js';
import * as ui from './parts.js';

const labelledEdges = 40;
const listedEdges = 100;
const failing = (x) => x.errorRate > 0.05 * x.rate;

function tile(label, value, note, extra) {
  return h('div.card.tile', h('span.label', label), h('strong', value), h('span.note', note), extra);
}

function tiles({ services, routes }) {
  const down = services.filter((s) => s.down).length;
  const mismatched = routes.filter((r) => r.typesDiffer).length;
  const now = state.total.at(-1);
  const instances = services.reduce((n, s) => n + s.replicas, 0);
  return h('div.tiles',
    tile('Services', ui.count(services.length), down ? h('span.bad', `${down} down`) : `${ui.plural(instances, 'instance')} running`),
    tile('Routes', ui.count(routes.length),
      mismatched ? h('span.bad', `${mismatched} with types that differ`) : `on ${ui.plural(new Set(routes.map((r) => r.topic)).size, 'topic')}`),
    tile('Calls', ui.rate(now.rate), 'over all routes', ui.chart(state.total, ['rate'], 'Calls per second')),
    tile('Errors', ui.percent(now.errorRate, now.rate), ui.rate(now.errorRate), ui.chart(state.total, ['errorRate'], 'Errors per second')));
}

// A monolith is one service, so its topics make the more telling map.
function topicNodes(routes) {
  return [...Map.groupBy(routes, (r) => r.topic)].map(([name, list]) => ({
    name, down: list.every((r) => r.down), routes: list.length,
    rate: list.reduce((n, r) => n + r.rate, 0), errorRate: list.reduce((n, r) => n + r.errorRate, 0),
  }));
}

function describe(node) {
  if (node.down) return node.since ? `Down since ${ui.clock(node.since)}` : 'Down';
  if (!node.routes && !node.rate) return node.replicas ? ui.plural(node.replicas, 'replica') : node.name === 'stored messages' ? 'JetStream' : 'Not a service';
  return `${ui.rate(node.rate)} · ${node.replicas ? ui.plural(node.replicas, 'replica') : ui.plural(node.routes, 'route')}`;
}

function drawNode(node, { x, y }, href, selected) {
  const tone = node.down ? 'bad' : failing(node) ? 'warn' : node.routes || node.replicas ? 'good' : '';
  return h('a.node', { href, class: `${node.down ? 'down' : ''} ${selected ? 'selected' : ''}`, title: node.name, style: `left:${x}px;top:${y}px` },
    h('strong', h('i.dot', { class: tone }), node.name), h('span', describe(node)));
}

// An edge runs level for its last stretch, which carries the label.
function onward(from, to, arrival) {
  const [x1, y1] = [from.x + box.width, from.y + box.height / 2];
  const [x2, y2] = [to.x - 2, to.y + box.height / 2 + arrival];
  const bend = x2 - 130;
  const middle = (x1 + bend) / 2;
  return { wire: `M${x1} ${y1}C${middle} ${y1} ${middle} ${y2} ${bend} ${y2}H${x2 - 6}`, arrow: `M${x2} ${y2}l-8 -4.5v9z`, x: x2 - 10, y: y2 - 6 };
}

// An edge that closes a cycle goes back below its nodes.
function backward(from, to) {
  const [x1, y1] = [from.x + box.width / 2, from.y + box.height];
  const [x2, y2] = [to.x + box.width - 24, to.y + box.height + 1];
  const low = Math.max(y1, y2) + 15;
  return { wire: `M${x1} ${y1}V${low - 6}q0 6 -6 6H${x2 + 6}q-6 0 -6 -6V${y2 + 6}`, arrow: `M${x2} ${y2}l-4.5 8h9z`, x: x2 + 190, y: low - 5 };
}

function drawEdge(edge, at, nodes, arrival, labelled) {
  const [from, to] = [at.get(edge.from), at.get(edge.to)];
  const { wire, arrow, x, y } = to.x > from.x ? onward(from, to, arrival) : backward(from, to);
  const tone = nodes.get(edge.to).down ? 'bad' : failing(edge) ? 'warn' : edge.rate ? 'busy' : 'idle';
  const words = [ui.rate(edge.rate), edge.errorRate ? `${ui.percent(edge.errorRate, edge.rate)} err` : '', edge.p99 ? ui.duration(edge.p99) : ''];
  return h('g.edge', { class: tone },
    h('title', `${edge.from} → ${edge.to}`),
    h('path.wire', { d: wire, 'stroke-width': Math.min(1.25 + Math.log10(1 + edge.rate) * 0.7, 4) }),
    h('path.arrow', { d: arrow }),
    labelled && h('text', { x, y }, words.filter(Boolean).join(' · ')));
}

function drawGraph(nodes, edges, params) {
  const room = document.getElementById('page').clientWidth - 52;
  const { at, width, height, idleTop } = layout([...nodes.keys()], edges, room);
  const arriving = Map.groupBy(edges.toSorted((a, b) => at.get(a.from).y - at.get(b.from).y), (e) => e.to);
  const wires = [...arriving.values()].flatMap((list) => list.map((edge, i) => {
    const arrival = (i - (list.length - 1) / 2) * Math.min(19, (box.height - 12) / list.length + 4);
    return drawEdge(edge, at, nodes, arrival, list.length <= 3 && (edges.length <= labelledEdges || failing(edge)));
  }));
  return h('div.map', h('div', { style: `width:${width}px;height:${height}px` },
    h('svg', { width, height, 'aria-hidden': 'true' }, wires, idleTop > 0 && h('text.caption', { x: 24, y: idleTop - 10 }, 'No calls to or from others seen')),
    [...nodes.values()].map((node) => {
      const selected = node.name === params.focus;
      return drawNode(node, at.get(node.name), ui.link('map', { by: params.by, focus: !selected && node.name }), selected);
    })));
}

export function mapView() {
  return {
    draw(params) {
      const { system } = state;
      if (!system.services.length) {
        return ui.card('Map', null, ui.empty('No service is running yet', 'Start one on this NATS server, and it appears here within seconds. If you expected some, check ', h('code', '--server'), ' or ', h('code', '--context'), '.'));
      }
      const by = params.by ?? (system.services.filter((s) => s.routes).length === 1 ? 'topic' : 'service');
      const all = new Map((by === 'topic' ? topicNodes(system.routes) : system.services).map((n) => [n.name, n]));
      const edges = (by === 'topic' ? system.topicEdges : system.edges).filter((e) => !params.focus || e.from === params.focus || e.to === params.focus);
      const names = new Set([...(params.focus ? [params.focus] : all.keys()), ...edges.flatMap((e) => [e.from, e.to])]);
      const nodes = new Map([...names].map((name) => [name, all.get(name) ?? system.services.find((s) => s.name === name) ?? { name }]));
      const tools = [
        params.focus && [
          h('a.button', { href: ui.link('routes', { q: params.focus }) }, 'Its routes'),
          h('a.button', { href: ui.link('calls', { q: params.focus }) }, 'Its calls'),
          h('a.button', { href: ui.link('map', { by: params.by }) }, 'Show all')],
        h('span.faint', 'Edges show rate, errors and p99'),
        h('div.switch', ['service', 'topic'].map((id) => h('a', { href: ui.link('map', { by: id }), 'aria-current': id === by && 'true' }, `By ${id}`))),
      ];
      const busiest = edges.toSorted((a, b) => b.rate - a.rate).slice(0, listedEdges);
      return [
        tiles(system),
        ui.card(params.focus ? `Around ${params.focus}` : 'Who calls whom', tools, drawGraph(nodes, edges.filter((e) => e.from !== e.to), params)),
        ui.card(edges.length > listedEdges ? `The ${listedEdges} busiest of ${ui.count(edges.length)} edges` : 'Edges', h('span.faint', 'Over the last 10 seconds'),
          edges.length
            ? ui.table(['Caller', 'Calls', '#Rate', '#Errors', '#p99'], busiest.map((e) => [e.from, e.to, ui.rate(e.rate), ui.errorShare(e.errorRate, e.rate), ui.duration(e.p99)]))
            : ui.empty('No calls seen yet', 'Edges appear as calls happen. To make one, pick an action under ', h('a', { href: ui.link('routes') }, 'Routes'), '.')),
      ];
    },
  };
}
