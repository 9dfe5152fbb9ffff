// Places a directed graph in columns, callers to the left of what they call.

export const box = { width: 168, height: 58 };
const gap = { x: 180, y: 22 };
const margin = 24;

// forward leaves out the edges that close a cycle. It searches from the nodes that nobody calls, so those stay on the left.
function forward(edges) {
  const leaving = Map.groupBy(edges, (e) => e.from);
  const called = new Set(edges.map((e) => e.to));
  const onPath = new Map();
  const kept = [];
  const visit = (name) => {
    if (onPath.has(name)) return;
    onPath.set(name, true);
    for (const edge of leaving.get(name) ?? []) {
      if (!onPath.get(edge.to)) kept.push(edge);
      visit(edge.to);
    }
    onPath.set(name, false);
  };
  [...leaving.keys()].sort((a, b) => called.has(a) - called.has(b)).forEach(visit);
  return kept;
}

// depths gives each name its column.
function depths(names, callers) {
  const depth = new Map();
  const visit = (name) => {
    if (!depth.has(name)) depth.set(name, Math.max(-1, ...callers.get(name).map(visit)) + 1);
    return depth.get(name);
  };
  names.forEach(visit);
  return depth;
}

// layout returns the position of each name, and the size of the whole. Names without an edge go in rows below.
export function layout(names, edges, room) {
  const linked = new Set(edges.flatMap((e) => [e.from, e.to]));
  const callers = new Map([...linked].map((name) => [name, []]));
  for (const e of forward(edges)) callers.get(e.to).push(e.from);
  const columns = [];
  for (const [name, depth] of depths([...linked].sort(), callers)) (columns[depth] ??= []).push(name);

  const rowHeight = box.height + gap.y;
  const tallest = Math.max(0, ...columns.map((column) => column.length));
  const spread = (room - 2 * margin - box.width) / Math.max(columns.length - 1, 1);
  const step = Math.min(Math.max(spread, box.width + gap.x), box.width + 2 * gap.x);
  const graphWidth = Math.max(columns.length - 1, 0) * step + box.width + 2 * margin;
  const width = Math.max(graphWidth, room);
  const at = new Map();
  columns.forEach((column, depth) => {
    // Next to its callers, a node has the fewest crossing edges.
    const pull = new Map(column.map((name) => {
      const ys = callers.get(name).flatMap((caller) => at.get(caller)?.y ?? []);
      return [name, ys.reduce((sum, y) => sum + y, 0) / (ys.length || 1)];
    }));
    column.sort((a, b) => pull.get(a) - pull.get(b) || a.localeCompare(b));
    column.forEach((name, i) => at.set(name, {
      x: margin + (width - graphWidth) / 2 + depth * step, y: margin + (i + (tallest - column.length) / 2) * rowHeight,
    }));
  });

  const idle = names.filter((name) => !linked.has(name));
  const across = Math.max(1, Math.floor((room - 2 * margin + gap.y) / (box.width + gap.y)));
  const idleTop = margin + tallest * rowHeight + (tallest && idle.length ? 24 : 0);
  idle.forEach((name, i) => at.set(name, { x: margin + (i % across) * (box.width + gap.y), y: idleTop + Math.floor(i / across) * rowHeight }));
  const height = idleTop + Math.ceil(idle.length / across) * rowHeight - gap.y + margin;
  return { at, width, height, idleTop: tallest && idle.length ? idleTop : 0 };
}
