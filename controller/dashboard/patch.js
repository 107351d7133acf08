// Changes a part of the page in place, so that what the reader has selected, focused or scrolled stays so.

/**
 * Names an element among its siblings. It stands for the old one that has its key, or else its other key.
 * @template {HTMLElement} T
 * @param {T} element
 * @param {string} key
 * @param {string} [otherKey]
 */
export function keyed(element, key, otherKey) {
  Object.assign(element.dataset, { key }, otherKey ? { otherKey } : {});
  return element;
}

/**
 * Marks a line of history. It is still true when newer ones push it out, so it stays while it is selected.
 * @param {HTMLElement} element
 * @param {string} key
 */
export function lasting(element, key) {
  element.dataset.lasting = "";
  return keyed(element, key);
}

/** @param {Node} node */
function isHeld(node) {
  const selection = getSelection();
  return node.contains(document.activeElement) || (!!selection && !selection.isCollapsed && selection.containsNode(node, true));
}

/** @param {Node} node */
const dataOf = (node) => (node instanceof HTMLElement ? node.dataset : {});

/**
 * The old node that each new one stands for. Those with equal keys, or none, are paired in order.
 * @param {ChildNode[]} old
 * @param {ChildNode[]} fresh
 */
function pair(old, fresh) {
  /** @type {Map<ChildNode, ChildNode>} */
  const pairs = new Map();
  const unpaired = new Set(old);
  /** @type {((node: Node) => string | undefined)[]} */
  const namings = [(node) => `${node.nodeName} ${dataOf(node).key}`, (node) => dataOf(node).otherKey];
  for (const nameOf of namings) {
    /** @type {Map<string | undefined, ChildNode[]>} */
    const byName = new Map();
    for (const node of unpaired) byName.set(nameOf(node), [...(byName.get(nameOf(node)) ?? []), node]);
    for (const node of fresh.filter((node) => !pairs.has(node) && nameOf(node))) {
      const partner = byName.get(nameOf(node))?.shift();
      if (partner && unpaired.delete(partner)) pairs.set(node, partner);
    }
  }
  return { pairs, unpaired };
}

/**
 * Like `replaceChildren`, for children that have no listeners.
 * @param {Element} parent
 * @param {(ChildNode | string)[]} children
 */
export function patch(parent, children) {
  const fresh = children.map((child) => (typeof child === "string" ? new Text(child) : child));
  const { pairs, unpaired } = pair(Array.from(parent.childNodes), fresh);
  for (const node of unpaired) if (!("lasting" in dataOf(node) && isHeld(node))) node.remove();
  let next = parent.firstChild;
  for (const wanted of fresh) {
    const node = pairs.get(wanted) ?? wanted;
    if (node !== wanted) update(node, wanted);
    // Moving a node would drop its focus and selection, so those before it make way instead.
    while (next && next !== node && node.parentNode === parent && isHeld(node)) {
      const passed = next;
      next = next.nextSibling;
      passed.remove();
    }
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {Node} node
 * @param {Node} wanted
 */
function update(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (node instanceof Text && wanted instanceof Text) return updateText(node, wanted.data);
  if (!(node instanceof HTMLElement && wanted instanceof HTMLElement)) return;
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of Array.from(wanted.attributes)) {
    // The page's policy forbids setting a style as an attribute.
    if (name === "style") node.style.cssText = value;
    else if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patch(node, Array.from(wanted.childNodes));
}

/**
 * Replaces only the part that differs, since a selection survives outside it.
 * @param {Text} node
 * @param {string} text
 */
function updateText(node, text) {
  const old = node.data;
  const shorter = Math.min(old.length, text.length);
  let [start, end] = [0, 0];
  while (start < shorter && old[start] === text[start]) start++;
  while (end < shorter - start && old[old.length - 1 - end] === text[text.length - 1 - end]) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}
