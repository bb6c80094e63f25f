"""Files of JavaScript or TypeScript cells, and the modules that they import."""

import json
import re
from pathlib import Path

MODULES = {
    "lib/child.cjs": "process.send(process.execArgv, () => process.disconnect())",
    "lib/common.cjs": "exports.named = 'from CommonJS'",
    "lib/counter.mjs": "export let counter = 0; export function increment() { counter++ }",
    "lib/data.json": '{"rows": [1, 2]}',
    "lib/effect.mjs": "console.log('first')",
    "lib/globals.mjs": "export const sees = () => [typeof process.pid, Buffer.of(1), JSON.parse('1')]",
    "node_modules/modern/package.json": json.dumps(
        {"type": "module", "exports": {".": {"import": "./main.js"}, "./extra": "./more.js"}}
    ),
    "node_modules/modern/main.js": "export default await 'modern'; export const kind = 'module'",
    "node_modules/modern/more.js": "export const extra = true",
    "node_modules/old/package.json": '{"main": "start.js"}',
    "node_modules/old/start.js": "module.exports = { old: true }",
}


def read_cases(path: Path) -> dict[str, list[str]]:
    """Each case's cells, by its name."""
    _, *parts = re.split(r"^// == (.*)\n", path.read_text(), flags=re.M)
    names, texts = parts[::2], parts[1::2]
    return {name: text.rstrip("\n").split("\n// --\n") for name, text in zip(names, texts, strict=True)}
