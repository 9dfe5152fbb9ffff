// Which pattern a message reaches, and why the others lose.
import { h } from './dom.js';
import { attempt, state } from './api.js';
import * as ui from './parts.js';

const shown = 200;

function holders(verdict) {
  if (verdict.reservedFor) return [verdict.reservedFor, ' ', ui.badge('bad', 'down: calls fail')];
  return [...new Set(verdict.holders?.map((i) => i.service))].join(', ');
}

function verdicts(list) {
  if (!list.length) return ui.empty('No host has an action on this topic', 'Check its spelling against the list under Routes.');
  return [
    !list.some((v) => v.wins) && h('p.notice.warn', 'No pattern fits this message, so a call would fail.'),
    ui.table(['Outcome', 'Pattern', 'Service', 'Why'], list.toSorted((a, b) => b.wins - a.wins).slice(0, shown).map((v) => [
      v.wins ? ui.badge('good', 'wins') : ui.badge('', 'loses'), h('span.code', v.pattern), holders(v),
      h('span.wrap', v.wins ? 'It is the most specific pattern that fits.' : v.reason)])),
    list.length > shown && h('p.more', `${ui.count(list.length - shown)} more lose.`),
  ];
}

export function explainView(redraw) {
  let message = '';
  let answer, timer;
  const ask = async () => {
    const asked = message;
    const reply = asked.trim() ? await attempt('explain', {}, { message: asked }) : null;
    if (asked === message) answer = reply;
    redraw();
  };
  return {
    draw() {
      const actions = state.system.routes.filter((r) => r.kind === 'action');
      const example = (actions.find((r) => r.depth) ?? actions[0])?.pattern ?? 'topic:tax,cmd:rate,country:DE';
      const oninput = (e) => {
        message = e.target.value;
        clearTimeout(timer);
        timer = setTimeout(ask, 250);
      };
      return ui.card('Which pattern wins?', h('span.faint', 'Nothing is called'),
        h('div.padded', ui.field('Message', h('input.code', { name: 'message', placeholder: example, spellcheck: 'false', autocomplete: 'off', oninput }), 'Write key:value pairs or a JSON object, with a topic.')),
        h('div', { 'aria-live': 'polite' },
          !answer ? ui.empty('Type a message', 'You will see the action that it would reach, and why each of the others loses.')
            : answer.failure ? h('p.notice.warn', answer.failure) : verdicts(answer.verdicts)));
    },
  };
}
