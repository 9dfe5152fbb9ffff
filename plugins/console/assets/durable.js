// Durable subscriptions, dead letters, jobs and timers.
import { h } from './dom.js';
import { attempt, state } from './api.js';
import * as ui from './parts.js';

const code = (text) => h('span.code', text);
const alarm = (n, tone) => h('span', { class: n ? tone : 'faint' }, ui.count(n));
const letterColumns = ['Failed', 'Subject', 'Group', 'Reason', '#Attempts'];

function subscriptions(list) {
  return ui.card('Subscriptions', null, list.length
    ? ui.table(['Subject', 'Group', 'Kind', '#Lag', '#In flight', '#Redelivered', '#Dead letters'], list.map((s) => [
      code(s.subject), s.group, s.kind, alarm(s.lag, 'warn'), ui.count(s.inFlight), ui.count(s.redelivered),
      s.deadLetters ? h('a.bad', { href: ui.link('durable', { subject: s.subject, group: s.group }) }, ui.count(s.deadLetters)) : alarm(0)]))
    : ui.empty('No durable subscriptions', 'Define an event with ', h('code', 'streaming.Define'), ' and handle it with ', h('code', 'On'), '.'));
}

const due = (time) => (time ? [ui.moment(time), ' ', h('span.faint', ui.relative(time))] : '–');

function schedule({ jobs, timers, moreTimers }) {
  return h('div.pair',
    ui.card('Jobs', null, jobs.length
      ? ui.table(['Job', 'Service', 'Next run', '#Waiting', '#Dead letters'], jobs.map((j) => [j.name, j.service, due(j.next), alarm(j.lag, 'warn'), alarm(j.deadLetters, 'bad')]))
      : ui.empty('No jobs', 'Schedule one with ', h('code', 'cron.Add'), '.')),
    ui.card('Timers', moreTimers && h('span.faint', 'There are more; "patchbay streams timers" lists them'), timers.length
      ? ui.table(['Subject', 'ID', 'Due'], timers.map((t) => [code(t.subject), code(t.id), due(t.due)]))
      : ui.empty('No pending timers', 'Delay a message with ', h('code', 'streaming.After'), '.')));
}

export function durableView(redraw) {
  let data, dead, result, busy;
  let loaded = { at: 0 };
  const load = async (params) => {
    // Listing asks JetStream about every consumer, so it is done less often than the page polls.
    if (loaded.params === params && Date.now() - loaded.at < 3000) return;
    loaded = { params, at: Date.now() };
    [data, dead] = await Promise.all([attempt('durable'), attempt('letters', { subject: params.subject ?? '', group: params.group ?? '' })]);
  };
  const replayButton = (label, letters, params) => !state.system.readOnly && h('button.primary', {
    'aria-disabled': busy && 'true',
    async onclick() {
      if (busy || (letters.length > 1 && !confirm(`Give ${letters.length} dead letters back to their subscriptions?`))) return;
      busy = true;
      result = await attempt('replay', {}, { ids: letters.map((l) => l.id) });
      [busy, loaded] = [false, { at: 0 }];
      await load(params);
      redraw();
    },
  }, label);
  return {
    load,
    draw(params) {
      if (!data) return ui.loading();
      if (data.failure) return ui.card('Durable messages', null, ui.empty('Durable messages cannot be read', data.failure));
      const scope = { subject: params.subject, group: params.group };
      const letters = dead.letters ?? [];
      const letter = letters.find((l) => String(l.id) === params.letter);
      const tools = [
        dead.more && h('span.faint', `The oldest ${letters.length}`),
        params.group && h('a.button', { href: ui.link('durable') }, 'Show every group'),
        letters.length > 1 && replayButton(`Replay these ${letters.length}`, letters, params),
      ];
      return h('div.split',
        h('div', subscriptions(data.subscriptions), schedule(data),
          ui.card(params.group ? `Dead letters of ${params.group}` : 'Dead letters', tools,
            h('div', { 'aria-live': 'polite' }, result && (result.failure ? ui.failure(result.failure) : h('p.notice.good', `Replayed ${ui.plural(result.replayed, 'dead letter')}.`))),
            dead.failure ? ui.failure(dead.failure) : letters.length
              ? ui.table(letterColumns, letters.map((l) => ui.row(letterColumns, [
                h('span.faint', ui.moment(l.failed)), h('a.row-link.code', { href: ui.link('durable', { ...scope, letter: l.id }) }, l.subject), l.group, h('span.wrap', l.reason), l.attempts,
              ], { class: l === letter && 'selected' })))
              : ui.empty('No dead letters', 'A message that fails its last attempt is kept here, for you to read and replay.'))),
        letter && ui.panel(params.letter, `Dead letter ${letter.id}`, ui.link('durable', scope),
          h('p.notice.bad', letter.reason),
          ui.facts([['Subject', code(letter.subject)], ['Group', letter.group], ['Cause', letter.cause], ['Attempts', letter.attempts], ['Stored', ui.moment(letter.stored)], ['Failed', ui.moment(letter.failed)]]),
          h('pre', letter.body), h('div', replayButton('Replay', [letter], params))));
    },
  };
}
