// The token. It lives in sessionStorage, which belongs to one origin, port included, and one tab.
// A cookie would go to every port of the host, and so to the pages that sandboxes publish.

const KEY = "arenite.token";

/** @returns {string | null} */
export const token = () => sessionStorage.getItem(KEY);

/** @param {string} value @returns {boolean} Whether it could be a token at all. */
export function remember(value) {
  const fits = /^[\x21-\x7e]+$/.test(value);
  if (fits) sessionStorage.setItem(KEY, value);
  return fits;
}

export const forget = () => sessionStorage.clear();

/** Takes the token out of an address that `arenite console` printed. */
export function takeFromAddress() {
  if (!location.hash.startsWith("#token=")) return;
  const value = new URLSearchParams(location.hash.slice(1)).get("token");
  history.replaceState(null, "", location.pathname);
  remember(value);
}
