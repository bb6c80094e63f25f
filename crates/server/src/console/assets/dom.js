// Building and updating elements. A string always becomes a text node, never markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @param {string} selector A tag with its classes, as in `button.primary`.
 * @param {Record<string, any>} [attributes] `onclick` and its kin are listeners. Null and false are left out.
 * @param {...(Child | Child[])} children
 * @returns {any}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const drawn = tag === "svg" || tag === "path";
  const element = document.createElementNS(`http://www.w3.org/${drawn ? "2000/svg" : "1999/xhtml"}`, tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  fill(element, ...children);
  return element;
}

/** @param {Element} parent @param {...(Child | Child[])} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(2).filter(Boolean));
}

/**
 * As `fill`, but keeps each child that has not changed, and the focus in one that has, so that polling
 * disturbs nobody. Children are matched by `data-key`, else by position. One that is kept keeps its listeners.
 * @param {Element} parent
 * @param {(HTMLElement | false | null)[]} children
 */
export function update(parent, children) {
  const key = (child, index) => child.dataset.key ?? index;
  const controls = (child) =>
    [child, ...child.querySelectorAll("*")].filter((each) => each.matches("a, button"));
  const before = new Map([...parent.children].map((child, index) => [key(child, index), child]));
  const focused = document.activeElement;
  let heir;
  const after = children.filter(Boolean).map((child, index) => {
    const old = before.get(key(child, index));
    // A busy button may have a dialog open, which will hand the focus back to it.
    if (old?.isEqualNode(child) || old?.matches("[aria-busy], :has([aria-busy])")) return old;
    if (old?.contains(focused)) {
      const choices = controls(child);
      heir = choices.find((each) => each.textContent === focused.textContent);
      heir ??= choices[controls(old).indexOf(focused)];
    }
    return child;
  });
  const kept = new Set(after);
  for (const old of [...parent.children]) if (!kept.has(old)) old.remove();
  after.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
  heir?.focus({ preventScroll: true });
}
