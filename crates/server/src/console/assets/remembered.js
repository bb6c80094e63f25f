// Where the person was in a view. It outlasts a reload, and goes with the tab or at signing out.

/** @template {object} T @param {string} name @param {T} initial */
export function remembered(name, initial) {
  const key = `arenite.place.${name}`;
  /** @type {T} */
  const now = { ...initial, ...JSON.parse(sessionStorage.getItem(key)) };
  return {
    now,
    /** @param {Partial<T>} change */
    set: (change) => sessionStorage.setItem(key, JSON.stringify(Object.assign(now, change))),
  };
}
