// Talks to the console's server, and keeps the recent past for charts.

// api gets a path, or posts a body to it. The token is part of the page's address, so relative paths carry it.
export async function api(path, query = {}, body) {
  const options = body ? { method: 'POST', headers: { 'Content-Type': 'application/json' }, body: JSON.stringify(body) } : {};
  let response;
  try {
    response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { ...options, signal: AbortSignal.timeout(120_000) });
  } catch {
    throw new Error('The console does not answer. Start it again, and open the address that it prints.');
  }
  const answer = await response.json().catch(() => ({ error: `The console answered with status ${response.status}.` }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// attempt gives a failure as {failure}, for a view to show in place.
export const attempt = (...request) => api(...request).catch((e) => ({ failure: e.message }));

export const samples = 60;
export const routeKey = (r) => `${r.kind} ${r.service} ${r.pattern}`;

// state.system is the latest survey, and state.past has the samples of each route.
export const state = { system: null, past: new Map(), total: [], failure: '' };

// A first survey has no rates yet, so the second takes its place.
let surveys = 0;
const push = (list, sample) => [...(surveys > 2 ? list.slice(1 - samples) : []), sample];

export async function refreshSystem() {
  const system = await attempt('system', { after: state.system?.survey ?? 0 });
  state.failure = !system.routes && system.failure;
  if (!system.routes) return;
  surveys++;
  const past = new Map();
  for (const r of system.routes) {
    const key = routeKey(r);
    past.set(key, push(state.past.get(key) ?? [], { rate: r.rate, errorRate: r.errorRate, p50: r.p50, p99: r.p99 }));
  }
  const sum = (field) => system.services.reduce((total, s) => total + s[field], 0);
  Object.assign(state, { system, past, total: push(state.total, { rate: sum('rate'), errorRate: sum('errorRate') }) });
}
