// The frame around the views: navigation, keys, the theme and polling.
import { h, show } from './dom.js';
import { state, refreshSystem } from './api.js';
import { badge, failure, link, loading } from './parts.js';
import { mapView } from './map.js';
import { routesView } from './routes.js';
import { explainView } from './explain.js';
import { callsView } from './calls.js';
import { durableView } from './durable.js';
import { serversView } from './servers.js';

// A view is made with the function that redraws the page. It has draw(params), and may have load(params).
const views = new Map([
  ['map', ['Map', mapView]], ['routes', ['Routes', routesView]], ['explain', ['Explain', explainView]],
  ['calls', ['Live calls', callsView]], ['durable', ['Durable', durableView]], ['servers', ['Servers', serversView]],
]);
const [bar, notices, page] = ['bar', 'notices', 'page'].map((id) => document.getElementById(id));
const root = document.documentElement;
let name, view, params;

function switchTheme() {
  localStorage.theme = root.dataset.theme = root.dataset.theme === 'dark' ? 'light' : 'dark';
  draw();
}

function draw() {
  const { system } = state;
  const trouble = state.failure || system?.failure;
  show(bar,
    h('a.brand', { href: link('map') }, h('img', { src: 'icon.svg', alt: '', width: 24, height: 24 }), 'Patchbay'),
    h('nav', { 'aria-label': 'Views' }, [...views].map(([id, [title]], i) =>
      h('a', { href: link(id), 'aria-current': id === name && 'page', 'aria-keyshortcuts': i + 1, title: `Press ${i + 1}` }, title))),
    h('div.tools',
      h('span', system?.readOnly && badge('warn', 'Read-only')),
      h('span.status', h('i.dot', { class: trouble ? 'bad' : system && 'good' }), trouble ? 'Not live' : system ? 'Live' : 'Connecting'),
      h('button', { id: 'theme', onclick: switchTheme }, root.dataset.theme === 'dark' ? 'Light theme' : 'Dark theme')));
  show(notices, trouble && failure(trouble), system?.warnings?.map((text) => h('p.notice.warn', text)));
  show(page, h('div', { 'data-key': name }, h('h1.unseen', views.get(name)[0]), system ? view.draw(params) : !trouble && loading()));
}

async function load() {
  await view.load?.(params);
  draw();
}

async function navigate() {
  const [path, query] = location.hash.slice(2).split(/\?(.*)/);
  const wanted = views.has(path) ? path : 'map';
  params = Object.fromEntries(new URLSearchParams(query));
  if (wanted !== name) {
    [name, view] = [wanted, views.get(wanted)[1](draw)];
    document.title = `${views.get(name)[0]} · Patchbay`;
  }
  draw();
  page.querySelector('.panel')?.focus();
  await load();
}

// Polling rests while the tab is hidden, which lets the server stop watching the system.
async function poll(step) {
  for (;;) {
    if (!document.hidden) await step().catch(console.error);
    await new Promise((wake) => setTimeout(wake, 1000));
  }
}

function moveInList(step) {
  const links = [...page.querySelectorAll('a.row-link')];
  links[Math.max(links.indexOf(document.activeElement) + step, 0)]?.focus();
}

function closePanel() {
  page.querySelector('tr.selected a.row-link')?.focus();
  page.querySelector('.panel .close')?.click();
}

addEventListener('keydown', (e) => {
  if (e.ctrlKey || e.metaKey || e.altKey) return;
  if (e.target.matches('input, textarea, select')) {
    if (e.key === 'Escape') page.focus();
    return;
  }
  const chosen = [...views.keys()][e.key - 1];
  if (chosen) location.hash = link(chosen);
  else if (e.key === '/') page.querySelector('input')?.focus();
  else if (e.key === 'j' || e.key === 'k') moveInList(e.key === 'j' ? 1 : -1);
  else if (e.key === 'Escape') closePanel();
  else return;
  e.preventDefault();
});
addEventListener('hashchange', navigate);

root.dataset.theme = localStorage.theme ?? (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light');
navigate();
poll(() => refreshSystem().then(draw));
poll(async () => view.load && load());
