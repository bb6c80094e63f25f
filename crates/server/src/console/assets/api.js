// Calls to the server: the same routes, and the same token, as any other client's.

import { token } from "./credentials.js";

/**
 * @typedef {object} Sandbox The fields that several views use. `/openapi.json` has them all.
 * @property {string} name
 * @property {"starting" | "running" | "paused" | "suspended" | "stopping" | "stopped"} state
 * @property {string} id
 * @property {string} image
 * @property {?string} home
 * @property {?string} display_name
 * @property {Record<string, string>} tags
 *
 * @typedef {object} Options
 * @property {Record<string, any>} [query]
 * @property {object} [json]
 * @property {BodyInit} [body]
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 */

/** Says `reached` or `unreachable` after each call, and `refused` if the token was wrong. */
export const connection = new EventTarget();

export class ApiError extends Error {
  /** @param {number} status Zero if there was no answer. @param {string} message @param {string} [code] */
  constructor(status, message, code) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/** A template tag that keeps each value inside its own part of the path. */
export const route = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** @param {string} method @param {string} path @param {Options} [options] */
export async function request(method, path, { query = {}, json, body, headers, signal } = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value != null)));
  const sent = token();
  const response = await fetch(search ? `${path}?${search}` : path, {
    method,
    headers: {
      Authorization: `Bearer ${sent}`,
      ...(json && { "Content-Type": "application/json" }),
      ...headers,
    },
    body: json ? JSON.stringify(json) : body,
    cache: "no-store",
    redirect: "error",
    signal,
  }).catch((error) => {
    if (signal?.aborted) throw error;
    connection.dispatchEvent(new Event("unreachable"));
    throw new ApiError(0, "the server does not answer; check that `arenite serve` is running");
  });
  connection.dispatchEvent(new Event("reached"));
  if (response.ok) return response;
  if (response.status === 401 && sent === token()) connection.dispatchEvent(new Event("refused"));
  const problem = await response.json().catch(() => null);
  const message = problem?.message ?? `the server answered ${response.status}`;
  throw new ApiError(response.status, message, problem?.error_code);
}

/** @param {string} path @param {Options} [options] */
export const get = async (path, options) => (await request("GET", path, options)).json();

/** @param {string} path @param {object} [json] */
export const post = async (path, json = {}) => (await request("POST", path, { json })).json();

/** @param {string} path @param {Options} [options] */
export const remove = (path, options) => request("DELETE", path, options);

/** For `catch`: null stands for what does not exist. @param {ApiError} error */
export function nullIfMissing(error) {
  if (error.status !== 404) throw error;
  return null;
}

/** The objects of a streamed answer, one a line. @param {Response} response */
export async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    let rest = "";
    const broken = (error) => {
      throw error.name === "AbortError" ? error : new ApiError(0, "the connection to the server was lost");
    };
    for (let chunk; !(chunk = await reader.read().catch(broken)).done;) {
      const whole = (rest + chunk.value).split("\n");
      rest = whole.pop();
      for (const line of whole) if (line) yield JSON.parse(line);
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
