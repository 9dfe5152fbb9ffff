// Calls a route from a form that is made from its schema.
import { h } from './dom.js';
import { attempt, state } from './api.js';
import * as ui from './parts.js';

const maxNesting = 4;

function resolve(schema, root) {
  const target = schema?.$ref?.split?.('/').slice(1).reduce((part, name) => part?.[name], root);
  const plain = { ...target, ...schema };
  return { ...plain, type: [plain.type].flat().find((type) => type !== 'null') };
}

// An input is an element and a function that reads it from the form as JSON text, or as undefined if it is left out.
// Working on text keeps numbers exact that JavaScript would round.
function input(label, raw, root, name, required, depth, fixed = []) {
  const schema = resolve(raw, root);
  if (schema.type === 'object' && schema.properties && depth < maxNesting) {
    const needed = Array.isArray(schema.required) ? schema.required : [];
    const rank = (key) => (needed.includes(key) ? needed.indexOf(key) : needed.length);
    const keys = Object.keys(schema.properties).filter((key) => !fixed.includes(key)).sort((a, b) => rank(a) - rank(b));
    const inputs = keys.map((key) => input(key, schema.properties[key], root, `${name}.${key}`, required && needed.includes(key), depth + 1));
    return {
      element: h('fieldset', depth > 0 && h('legend', label), inputs.map((i) => i.element)),
      read(data) {
        const pairs = keys.map((key, i) => [JSON.stringify(key), inputs[i].read(data)]).filter(([, value]) => value !== undefined);
        return pairs.length || required ? `{${pairs.map((pair) => pair.join(':')).join(',')}}` : undefined;
      },
    };
  }
  const choices = schema.type === 'boolean' ? [true, false] : schema.enum;
  let control = h('textarea.code', { name, rows: 2, placeholder: `${schema.type ?? 'any value'}, as JSON`, spellcheck: 'false' });
  let encode = (text) => {
    try { JSON.parse(text); } catch { throw new Error(`${label} is not valid JSON.`); }
    return text;
  };
  if (Array.isArray(choices)) {
    control = h('select', { name }, h('option', { value: '' }, '–'), choices.map((c) => h('option', { value: JSON.stringify(c) }, String(c))));
  } else if (schema.type === 'string') {
    [control, encode] = [h('input', { name, placeholder: schema.format ?? schema.pattern ?? 'text', spellcheck: 'false' }), JSON.stringify];
  } else if (schema.type === 'integer' || schema.type === 'number') {
    const range = [schema.minimum != null && `from ${schema.minimum}`, schema.maximum != null && `to ${schema.maximum}`];
    control = h('input', { name, inputmode: 'decimal', placeholder: [schema.type, ...range].filter(Boolean).join(' ') });
  }
  return {
    element: ui.field([label, required && h('span.faint', { title: 'Required' }, ' *')], control, String(schema.description ?? '')),
    read: (data) => (data.get(name) ? encode(data.get(name)) : undefined),
  };
}

function outcome({ failure, error, result, took, trace, truncated }) {
  if (failure) return ui.failure(failure);
  return [
    h('p.tools', error ? ui.badge('bad', `${error.code} ${error.name}`) : ui.badge('good', 'OK'), h('span.faint', ui.duration(took)),
      error?.notRun && ui.badge('', 'did not run'), h('a', { href: ui.link('calls', { trace }) }, 'Show its nested calls')),
    error && h('p', error.message),
    error?.details && h('pre', JSON.stringify(error.details, null, 2)),
    error?.hops && h('ol.hops', error.hops.map((hop) => h('li', hop.service, ' ', h('span.code', hop.pattern)))),
    result && h('pre', result),
    truncated && h('p.faint', 'The stream had more. These are its first values.'),
  ];
}

export function callForm(redraw) {
  let asJSON = false;
  let typed = '';
  let answer, busy;
  return {
    draw(route, { in: schema, pattern, fixed }) {
      if (state.system.readOnly) return h('p.notice', 'This console is read-only, so it cannot call routes.');
      const event = route.kind !== 'action';
      const fields = schema?.properties || schema?.$ref ? input('Message', schema, schema, 'in', true, 0, fixed) : null;
      const useFields = fields && !asJSON;
      const payload = (data) => (useFields ? fields.read(data) : data.get('payload'));
      const onsubmit = async (e) => {
        e.preventDefault();
        if (busy) return;
        const data = new FormData(e.target);
        try {
          const request = { pattern: data.get('pattern'), payload: payload(data), token: data.get('token'), event, stream: route.stream };
          [busy, answer] = [true, null];
          redraw();
          answer = await attempt('call', {}, request);
        } catch (err) {
          answer = { failure: err.message };
        }
        busy = false;
        redraw();
        e.target.querySelector('.outcome').scrollIntoView({ block: 'nearest' });
      };
      const toggle = (e) => {
        try { if (useFields) typed = payload(new FormData(e.target.form)); } catch { typed = ''; }
        asJSON = !asJSON;
        redraw();
      };
      return h('form.call', { onsubmit, autocomplete: 'off' },
        h('div.tools', h('h3', event ? 'Publish an event' : 'Call this action'), fields && h('button', { type: 'button', onclick: toggle }, asJSON ? 'Use the form' : 'Edit as JSON')),
        ui.field('Pattern', h('input.code', { name: 'pattern', value: pattern, required: true, spellcheck: 'false' })),
        useFields ? fields.element : ui.field('Message', h('textarea.code', { name: 'payload', rows: 4, placeholder: '{}', spellcheck: 'false' }, typed)),
        h('details', { open: Boolean(route.guards) }, h('summary', 'Token'), ui.field('Sent as the call\'s bearer token', h('input', { name: 'token', type: 'password' }))),
        h('div', h('button.primary', { 'aria-disabled': busy && 'true' }, busy ? 'Waiting…' : event ? 'Publish' : 'Call')),
        h('div.outcome', { 'aria-live': 'polite' }, answer && outcome(answer)));
    },
  };
}
