// The form for someone with no token, or a wrong one.

import { remember } from "./credentials.js";
import { h } from "./dom.js";
import { field, input, submitting } from "./widgets.js";

/** @param {boolean} refused @param {(refused: boolean) => void} proceed */
export function signInView(refused, proceed) {
  const secret = input({ type: "password", required: true });
  const onsubmit = submitting(() => proceed(!remember(secret.value.trim().split("#token=").at(-1))));
  return h(
    "form.card.stack.sign-in",
    { onsubmit },
    h("h1", {}, "Sign in"),
    h("p.muted", {}, "Run this where the server is, and open the address that it prints."),
    h("pre.snippet", {}, "arenite console"),
    field("Token", secret, "Or paste it here. It is kept for this tab only."),
    refused && h("p.error", { role: "alert" }, "That is not this server’s token."),
    h("button.primary", {}, "Sign in"),
  );
}
