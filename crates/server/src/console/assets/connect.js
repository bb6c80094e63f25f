// How to point each client at this server. The token is never shown: `arenite env` hands it over.

import { h } from "./dom.js";
import { announce } from "./notices.js";
import { button, card } from "./widgets.js";

const ENVIRONMENT = 'eval "$(arenite env)"';

const CLIENTS = {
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
    await navigator.clipboard.writeText(text);
    announce("Copied");
  }
  return card(title, code, button("Copy", copy, ".quiet"));
}

export const instructions = () =>
  h(
    "div.stack",
    {},
    snippet("First, point your shell at this server", ENVIRONMENT),
    h(
      "div.columns",
      {},
      Object.entries(CLIENTS).map(([title, text]) => snippet(title, text)),
    ),
  );

export const connectView = () => h("div.stack", {}, h("h1", {}, "Connect"), instructions());
