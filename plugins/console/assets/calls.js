// Calls as they happen, and one call's nested calls as a waterfall.
import { h } from './dom.js';
import { attempt } from './api.js';
import * as ui from './parts.js';

const columns = ['Time', 'Caller', 'Route', 'Service', '#Took', 'Outcome'];
const outcome = (c) => (c.error ? ui.badge('bad', c.error) : ui.badge('good', 'OK'));

function waterfall(spans) {
  const end = Math.max(...spans.map((s) => s.offset + s.took)) || 1;
  return [
    ui.facts([['Began', ui.clock(spans[0].start)], ['Took', ui.duration(end)], ['Calls', ui.count(spans.length)], ['Caller', spans[0].caller]]),
    h('ol.waterfall', spans.map((s) => h('li',
      h('div', { style: `padding-left:${14 * Math.min(s.depth, 10)}px` },
        h('span.code', s.pattern), h('span.faint', s.service), s.error && outcome(s), h('span.took', ui.duration(s.took))),
      h('div.track', h('i', { class: s.error && 'bad', style: `margin-left:${(99 * s.offset) / end}%;width:${(99 * s.took) / end}%` }))))),
  ];
}

export function callsView(redraw) {
  let filter, list, tree, paused;
  // The list holds still while someone points at it or moves through it with the keyboard.
  const inUse = () => document.querySelector('.calls tbody:hover, .calls tbody :focus-visible');
  const fetchList = async () => {
    const asked = filter;
    const answer = await attempt('calls', asked);
    if (asked === filter) list = answer;
  };
  const change = (part) => {
    filter = { ...filter, ...part };
    fetchList().then(redraw);
  };
  const start = (params) => { filter ??= { q: params.q ?? '', errors: false, slower: '0s' }; };
  return {
    async load(params) {
      start(params);
      if (params.trace) {
        const answer = await attempt('trace', { id: params.trace });
        // Keep what is shown once the server has forgotten it.
        if (tree?.id !== params.trace || answer.spans?.length >= (tree.spans?.length ?? 0)) tree = { id: params.trace, ...answer };
      }
      if (!list?.calls?.length || !(paused || inUse())) await fetchList();
    },
    draw(params) {
      start(params);
      const tools = [
        ui.search('Filter by route or service', filter.q, (q) => change({ q })),
        h('select', { 'aria-label': 'Least duration', onchange: (e) => change({ slower: e.target.value }) },
          ['0s', '10ms', '100ms', '1s'].map((d, i) => h('option', { value: d }, i ? `Over ${d}` : 'Any duration'))),
        h('label.check', h('input', { type: 'checkbox', name: 'errors', onchange: (e) => change({ errors: e.target.checked }) }), 'Errors only'),
        h('button', { onclick: () => { paused = !paused; redraw(); } }, paused ? 'Resume' : 'Pause'),
        list?.sampled && ui.badge('warn', 'Sampled', 'The hosts are busy, and report only some of their calls.'),
      ];
      const rows = list?.calls?.map((c) => ui.row(columns, [
        h('span.faint', ui.clock(c.start)), c.caller || '–',
        h('div.pattern', c.trace ? h('a.row-link.code', { href: ui.link('calls', { trace: c.trace }) }, c.pattern) : h('span.code', c.pattern), c.kind !== 'act' && ui.badge('', c.kind)),
        c.service || '–', ui.duration(c.took), outcome(c),
      ], { class: c.trace && c.trace === params.trace && 'selected' }));
      const shown = tree?.id === params.trace && tree;
      return h('div.split.calls',
        ui.card('Live calls', tools, !list ? ui.loading() : list.failure ? ui.failure(list.failure) : rows.length ? ui.table(columns, rows)
          : ui.empty('Waiting for calls', 'Those that match appear here as they happen. To make one, pick an action under ', h('a', { href: ui.link('routes') }, 'Routes'), '.')),
        params.trace && ui.panel(params.trace, 'Nested calls', ui.link('calls'),
          !shown ? ui.loading() : shown.failure ? ui.failure(shown.failure) : shown.spans.length ? waterfall(shown.spans)
            : ui.empty('No calls of this trace', 'They may be on their way, too old, or left out by sampling.'),
          h('p.faint', 'Trace ', h('span.code', params.trace))));
    },
  };
}
