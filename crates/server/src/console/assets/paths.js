// Paths in a sandbox or a volume. A name need not be UTF-8, so the console holds each path in the API's encoded
// form: `%XX` for a byte that does not fit, and `%25` for a percent sign.

/** @param {string} text */
export const encodePath = (text) => text.replaceAll("%", "%25");

/** With `\xFF` for such a byte. @param {string} path */
export const showPath = (path) => path.replace(/%(..)/g, (_, code) => (code === "25" ? "%" : `\\x${code}`));

/** @param {string} folder @param {string} name As a person or a browser gives it. */
export const join = (folder, name) => `${folder.replace(/\/+$/, "")}/${encodePath(name)}`;

/** @param {string} folder */
export const parentOf = (folder) => folder.replace(/\/*[^/]*\/*$/, "") || "/";

/** @param {string} path */
export const nameOf = (path) => showPath(path.slice(path.lastIndexOf("/") + 1));

/** The query of a call about one path. @param {string} path @param {object} [more] */
export const about = (path, more) => ({ path, encoded: true, ...more });
