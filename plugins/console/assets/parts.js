// Formats and small pieces that several views share.
import { h } from './dom.js';
import { samples } from './api.js';

const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 });
const whole = new Intl.NumberFormat('en');

export const count = (n) => (n < 100_000 ? whole.format(n ?? 0) : compact.format(n));
export const plural = (n, word) => `${count(n)} ${word}${n === 1 ? '' : 's'}`;
export const rate = (n) => `${n >= 10 || !n ? compact.format(Math.round(n)) : n < 0.1 ? '<0.1' : n.toFixed(1)}/s`;
export const clock = (time) => new Date(time).toLocaleTimeString('en-GB');
export const moment = (time) => new Date(time).toLocaleString('sv-SE');
export const bytes = (n) => (n < 2 ** 30 ? `${Math.round(n / 2 ** 20)} MiB` : `${(n / 2 ** 30).toFixed(1)} GiB`);

export function percent(part, all) {
  const share = all ? (100 * part) / all : 0;
  return `${share >= 10 || !share ? Math.round(share) : share < 0.1 ? '<0.1' : share.toFixed(1)}%`;
}

export function duration(nanoseconds) {
  if (!nanoseconds) return '–';
  const units = [['d', 86_400e9], ['h', 3600e9], ['min', 60e9], ['s', 1e9], ['ms', 1e6], ['µs', 1e3]];
  const [unit, size] = units.find(([, size]) => nanoseconds >= size) ?? units.at(-1);
  const n = nanoseconds / size;
  return `${n < 10 ? n.toFixed(1) : Math.round(n)} ${unit}`;
}

export function relative(time) {
  const ahead = (new Date(time) - Date.now()) * 1e6;
  return Math.abs(ahead) < 1e9 ? 'now' : ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

export function link(view, params = {}) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value)).toString();
  return `#/${view}${query && '?'}${query}`;
}

export const badge = (tone, text, title) => h('span.badge', { class: tone, title }, text);
export const failure = (text) => h('p.notice.bad', { role: 'alert' }, text);
export const loading = () => h('p.empty', 'Asking the system…');
export const empty = (title, ...advice) => h('div.empty', h('strong', title), h('p', advice));
export const card = (title, tools, ...body) => h('section.card', h('div.card-head', h('h2', title), h('div.tools', tools)), body);
export const facts = (pairs) => h('dl.facts', pairs.filter(([, value]) => value).map(([name, value]) => h('div', h('dt', name), h('dd', value))));
export const errorShare = (errors, all) => h('span', { class: errors ? 'bad' : 'faint' }, percent(errors, all));

export const field = (label, control, hint) => h('label.field', h('span', label), control, hint && h('small', hint));

export const search = (label, value, oninput) =>
  h('input.search', { type: 'search', placeholder: label, 'aria-label': label, value, spellcheck: 'false', oninput: (e) => oninput(e.target.value) });

// panel shows the details of a list's selected row. Escape follows its closing link.
export const panel = (key, title, back, ...body) =>
  h('aside.card.panel', { 'data-key': key, 'aria-label': 'Details', tabindex: -1 },
    h('div.card-head', h('h2', title), h('a.close', { href: back, 'aria-label': 'Close the details' }, '×')), h('div.panel-body', body));

// table takes column names, where a leading # marks numbers, and rows that are lists of cells or whole elements.
export function table(columns, rows) {
  const head = columns.map((c) => h('th', { scope: 'col', class: c[0] === '#' && 'num' }, c.replace('#', '')));
  return h('div.scroll', h('table', h('thead', h('tr', head)), h('tbody', rows.map((r) => (r instanceof Node ? r : row(columns, r))))));
}

export const row = (columns, cells, attributes = {}) =>
  h('tr', attributes, cells.map((cell, i) => h('td', { class: columns[i][0] === '#' && 'num' }, cell)));

// chart draws the named series of some samples, the newest at the right.
export function chart(past, series, label) {
  const top = Math.max(...past.flatMap((sample) => series.map((name) => sample[name]))) || 1;
  const step = 100 / Math.min(samples - 1, Math.max(past.length - 1, 10));
  const x = (i) => (100 - (past.length - 1 - i) * step).toFixed(1);
  return h('svg.chart', { viewBox: '0 0 100 30', preserveAspectRatio: 'none', role: 'img', 'aria-label': label },
    series.filter((name, i) => past.length > 1 && (i === 0 || past.some((sample) => sample[name]))).map((name) => {
      const line = past.map((sample, i) => `${i ? 'L' : 'M'}${x(i)} ${(29 - (26 * sample[name]) / top).toFixed(1)}`).join('');
      return h('g', { class: name }, h('path.area', { d: `${line}V30H${x(0)}Z` }), h('path.line', { d: line }));
    }));
}
