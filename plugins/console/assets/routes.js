// The routes by topic, and the details of one.
import { h } from './dom.js';
import { attempt, routeKey, state } from './api.js';
import { callForm } from './form.js';
import * as ui from './parts.js';

const pageSize = 200;
const columns = ['Pattern', 'Service', '#Replicas', 'Traffic', '#Rate', '#Errors', '#p50', '#p99'];

const badges = (r) => [
  r.down && ui.badge('bad', 'down', 'No replica serves it now.'),
  r.typesDiffer && ui.badge('bad', 'types differ', 'Its replicas disagree on its types.'),
  r.kind !== 'action' && ui.badge('', r.kind),
  r.stream && ui.badge('', 'stream'),
  r.guards && ui.badge('accent', r.guards, 'Guards'),
];

function routeRow(r, href, selected) {
  const indent = `padding-left:${14 + 18 * Math.min(r.depth, 6)}px`;
  return ui.row(columns, [
    h('div.pattern', { style: indent }, r.depth > 0 && h('span.faint', { title: 'A special case of the action above' }, '↳'),
      h('a.row-link.code', { href, 'aria-label': r.pattern }, r.pattern.replace(`topic:${r.topic},`, '')), badges(r)),
    [r.service, ' ', h('span.faint', r.versions?.filter((v) => v !== '0.0.0').join(', '))],
    r.replicas, ui.chart(state.past.get(routeKey(r)), ['rate', 'errorRate'], 'Calls per second'),
    ui.rate(r.rate), ui.errorShare(r.errorRate, r.rate), ui.duration(r.p50), ui.duration(r.p99),
  ], { class: selected && 'selected' });
}

function details(r, more, form, back) {
  const past = state.past.get(routeKey(r));
  const figure = (title, now, series) => h('figure', h('figcaption', title, h('strong', now)), ui.chart(past, series, title));
  const schema = (title, value) => value && h('details', h('summary', title), h('pre', JSON.stringify(value, null, 2)));
  return ui.panel(routeKey(r), h('span.code', r.pattern), back,
    h('div', h('div.pattern', badges(r)), more?.doc && h('p', more.doc), more?.failure && ui.failure(more.failure),
      r.down && h('p.notice.bad', `No replica of ${r.service} serves this route. Start the service again, or release the pattern with "patchbay routes retire".`),
      r.typesDiffer && h('p.notice.bad', 'The replicas below disagree on this route\'s types, so some may misread its messages.')),
    h('div.figures', figure('Calls and errors', ui.rate(r.rate), ['rate', 'errorRate']), figure('p99 and p50', ui.duration(r.p99), ['p99', 'p50'])),
    ui.facts([['Service', r.service], ['Calls', ui.count(r.calls)], ['Errors', ui.count(r.errors)], ['Active', ui.count(r.active)], ['Last error', r.lastError]]),
    h('div', more?.replicas?.length > 0 && ui.table(['Replica', 'Version', '#Weight', 'Types', '#Calls'],
      more.replicas.map((i) => [h('span.code', { title: i.id }, i.id.slice(-8)), i.version, i.weight, h('span.code', i.types?.slice(0, 8) || '–'), ui.count(i.calls)]))),
    h('div', more?.pattern && r.kind !== 'micro' && form.draw(r, more)),
    h('div', schema('Schema of the message', more?.in), schema('Schema of the result', more?.out)));
}

export function routesView(redraw) {
  let query, more, form, shownKey;
  let limit = pageSize;
  return {
    async load({ route }) {
      if (!route) return;
      const [kind, service, ...pattern] = route.split(' ');
      const answer = await attempt('route', { kind, service, pattern: pattern.join(' ') });
      if (route === shownKey) more = answer;
    },
    draw(params) {
      const { routes } = state.system;
      query ??= params.q ?? '';
      if (params.route !== shownKey) [shownKey, more, form] = [params.route, null, callForm(redraw)];
      const words = query.toLowerCase().split(/\s+/);
      const found = routes.filter((r) => {
        const text = `${r.pattern} ${r.service} ${r.down ? 'down' : ''}`.toLowerCase();
        return words.every((word) => text.includes(word));
      });
      const rows = [...Map.groupBy(found.slice(0, limit), (r) => r.topic)].flatMap(([topic, list]) => [
        h('tr.group', h('th', { colspan: columns.length, scope: 'rowgroup' }, h('span.faint', 'topic:'), topic)),
        list.map((r) => routeRow(r, ui.link('routes', { q: query, route: routeKey(r) }), routeKey(r) === shownKey)),
      ].flat());
      const selected = routes.find((r) => routeKey(r) === shownKey);
      const filter = ui.search('Filter by pattern or service', query, (text) => { [query, limit] = [text, pageSize]; redraw(); });
      return h('div.split',
        ui.card(found.length === routes.length ? ui.plural(routes.length, 'route') : `${ui.count(found.length)} of ${ui.plural(routes.length, 'route')}`, filter,
          found.length ? ui.table(columns, rows)
            : routes.length ? ui.empty('No route matches', 'Try fewer words, or clear the filter.')
              : ui.empty('No routes yet', 'Start a service that adds an action, and it appears here within seconds.'),
          found.length > limit && h('p.more', h('button', { onclick: () => { limit += pageSize; redraw(); } }, `Show more (${ui.count(found.length - limit)} left)`))),
        selected && details(selected, more, form, ui.link('routes', { q: query })));
    },
  };
}
