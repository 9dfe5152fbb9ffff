// The NATS servers and their health.
import { h } from './dom.js';
import { attempt } from './api.js';
import * as ui from './parts.js';

function server(s) {
  return ui.card(s.name, s.problem ? ui.badge('bad', 'Unhealthy') : ui.badge('good', 'Healthy'),
    s.problem && h('p.notice.bad', s.problem),
    h('div.padded', ui.facts([
      ['Version', s.version], ['Cluster', s.cluster], ['Up for', ui.duration((Date.now() - new Date(s.start)) * 1e6)], ['JetStream', s.jetStream ? 'On' : 'Off'],
      ['CPU', `${Math.round(s.cpu)}%`], ['Memory', ui.bytes(s.memory)], ['Connections', ui.count(s.connections)], ['Subscriptions', ui.count(s.subscriptions)],
      ['Messages in', ui.count(s.received)], ['Messages out', ui.count(s.sent)], ['Slow consumers', h('span', { class: s.slowConsumers > 0 && 'warn' }, ui.count(s.slowConsumers))],
    ])));
}

export function serversView() {
  let data;
  let loadedAt = 0;
  return {
    async load() {
      if (Date.now() - loadedAt < 5000) return;
      loadedAt = Date.now();
      data = await attempt('servers');
    },
    draw() {
      if (!data) return ui.loading();
      if (data.failure) {
        return ui.card('Servers', null, ui.empty('The servers need system access',
          'Run the console in a process with the plugin ', h('code', 'sysclient'), ' or an embedded server, or give it a user of the system account under ', h('code', 'plugins.console.system'), '.'),
        h('p.more.faint', data.failure));
      }
      return [data.warning && h('p.notice.bad', data.warning), h('div.pair', data.servers.map(server))];
    },
  };
}
