// How to point each client at this server. The token is never shown, but it can be copied.

import { get } from "./api.js";
import { token } from "./credentials.js";
import { fill, h } from "./dom.js";
import { announce } from "./notices.js";
import { watch } from "./watching.js";
import { button, card, heading } from "./widgets.js";

const HIDDEN_TOKEN = "YOUR_TOKEN";

/** Without it, the SDK would fall back on the vendor's domain. */
const E2B_DOMAIN = `e2b.localhost:${location.port || (location.protocol === "https:" ? 443 : 80)}`;

const CERTIFICATES = `# Streams in the Databricks SDK, and a server with its own certificate authority,
# also need the certificates that its owner gets from: arenite env --export`;

/** As `arenite env` has them, for someone who cannot read the server's data folder. */
const VARIABLES = `export ARENITE_URL=${location.origin} ARENITE_TOKEN=${HIDDEN_TOKEN}
export DATABRICKS_HOST=$ARENITE_URL DATABRICKS_TOKEN=$ARENITE_TOKEN DATABRICKS_AUTH_TYPE=pat
export E2B_API_URL=$ARENITE_URL E2B_SANDBOX_URL=$ARENITE_URL E2B_API_KEY=$ARENITE_TOKEN
export E2B_VOLUME_API_URL=$ARENITE_URL E2B_DOMAIN=${E2B_DOMAIN}
export CONCAVE_SANDBOX_BASE_URL=$ARENITE_URL CONCAVE_SANDBOX_API_KEY=$ARENITE_TOKEN
${CERTIFICATES}`;

const CLIENTS = {
  "Command line": `arenite create demo
arenite exec demo -- uname
arenite events demo`,
  Python: `from arenite import Sandbox

with Sandbox.create() as box:
    print(box.exec("uname").stdout)`,
  "Databricks SDK": `# pip install 'databricks-sdk[sandbox]'
from databricks.sdk import WorkspaceClient
from databricks.sdk.service.sandbox import Sandbox

api = WorkspaceClient().sandbox
box = api.create_sandbox(Sandbox(), "demo")
print(api.execute_command_sync(box.name, "uname").stdout)`,
  MCP: `# Any client: command "arenite", args ["mcp"]. It needs no server
claude mcp add arenite -- arenite mcp

# Or through this server, to see the sandboxes here
claude mcp add --transport http arenite "$ARENITE_URL/mcp" \\
  --header "Authorization: Bearer $ARENITE_TOKEN"`,
  "E2B SDK": `# pip install e2b
from e2b import Sandbox

box = Sandbox.create()
print(box.commands.run("uname").stdout)`,
  "Concave SDK": `# pip install concave-sandbox
from concave import Sandbox

box = Sandbox.create()
print(box.execute("uname").stdout)`,
};

function snippet(title, text) {
  const code = h(
    "pre.snippet",
    {},
    text.split(/^(#.*)/m).map((part, at) => (at % 2 ? h("span.muted", {}, part) : part)),
  );
  async function copy() {
    // There is no clipboard on plain HTTP from another machine.
    if (!navigator.clipboard) return getSelection().selectAllChildren(code);
    await navigator.clipboard.writeText(text.replace(HIDDEN_TOKEN, token));
    announce(text.includes(HIDDEN_TOKEN) ? "Copied, with your token" : "Copied");
  }
  return card(title, code, button("Copy", copy, ".quiet"));
}

/** @param {AbortSignal} signal */
export function instructions(signal) {
  const environment = h("div.stack");
  watch(signal, 2000, async (signal) => {
    const { is_owner, workspaces } = await get("/arenite/v1/workspaces", { signal });
    if (is_owner) {
      const there = snippet("First, run this on the server’s machine", 'eval "$(arenite env)"');
      fill(environment, there, snippet("Or set the variables yourself", VARIABLES));
    } else {
      fill(environment, snippet(`First, point your shell at the workspace ${workspaces[0].name}`, VARIABLES));
    }
    return true;
  });
  const clients = Object.entries(CLIENTS).map(([title, text]) => snippet(title, text));
  return h("div.stack", {}, environment, h("div.columns", {}, clients));
}

/** @param {AbortSignal} signal */
export const connectView = (signal) => h("div.stack", {}, heading("Connect"), instructions(signal));
