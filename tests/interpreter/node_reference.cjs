// Runs a file as Node does, as a script or as a module, and writes its value or its error to a second file.
const fs = require("fs");
const { inspect } = require("util");
const [file, outcomeFile] = process.argv.slice(2);

async function run() {
  if (file.endsWith(".mjs")) return (await import(file)).theValue;
  globalThis.require = require("module").createRequire(file);
  return require("vm").runInThisContext(fs.readFileSync(file, "utf8"), { filename: file, displayErrors: false });
}

run()
  .then(
    (value) => ({ value: value === undefined ? null : inspect(value) }),
    ({ name, message, stack }) => ({ error: [name, message, Number(stack.match(/case\.m?js:(\d+)/)[1])] }),
  )
  .then((outcome) => fs.writeFileSync(outcomeFile, JSON.stringify(outcome)));
