// Builds and updates the page. Strings only ever become text nodes, so nothing that a service says is read as markup.

const svgTags = new Set(['svg', 'g', 'path', 'rect', 'circle', 'text', 'title', 'defs', 'marker']);
const events = ['onclick', 'oninput', 'onchange', 'onsubmit'];

// h('td.num', {title: 'x'}, ...children) makes an element. False and missing values are left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const node = svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  const { class: more, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  if (more) classes.push(more);
  if (classes.length) node.setAttribute('class', classes.join(' '));
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    if (events.includes(name)) node[name] = value;
    else if (name === 'style') node.style.cssText = value;
    else node.setAttribute(name, value === true ? '' : value);
  }
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(Infinity).filter((c) => c !== false && c != null && c !== '');

// show changes only what differs, so focus, scrolling and typed text outlast an update.
// An element with another data-key is replaced as a whole.
export function show(parent, ...children) {
  const wanted = present(children).map((c) => (c instanceof Node ? c : new Text(c)));
  const current = [...parent.childNodes];
  wanted.forEach((next, i) => {
    const old = current[i];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName || old.dataset?.key !== next.dataset?.key) old.replaceWith(next);
    else if (old instanceof Text) { if (old.data !== next.data) old.data = next.data; } else update(old, next);
  });
  current.slice(wanted.length).forEach((old) => old.remove());
}

function update(old, next) {
  for (const { name } of [...old.attributes]) {
    if (!next.hasAttribute(name) && name !== 'open') old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === 'style') old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of events) old[name] = next[name];
  show(old, [...next.childNodes]);
}
