// Runs cells in one global scope. `drivers/mod.rs` has the protocol.
//
// The inspector does the evaluating, since only its REPL mode lets a cell await, and declare a name again.
(() => {
  const fs = require("fs");
  const util = require("util");
  const CHANNEL = 3;
  const LONGEST = 4 << 20;
  const IMPORT = 'globalThis[Symbol.for("arenite.import")]';
  const inspector = new (require("inspector").Session)();
  const ask = (method, options) =>
    new Promise((resolve, reject) => inspector.post(method, options, (error, answer) => (error ? reject(error) : resolve(answer))));
  let interrupt = null;
  let inCell = false;

  function send(message) {
    if (!inCell) return;
    const whole = (_, value) => (typeof value === "string" ? Buffer.from(value).toString() : value);
    const bytes = Buffer.from(JSON.stringify(message, whole) + "\n");
    for (let sent = 0; sent < bytes.length; ) sent += fs.writeSync(CHANNEL, bytes, sent);
    fs.readSync(CHANNEL, Buffer.alloc(1));
  }

  function show(value, main) {
    const formats = { "text/plain": util.inspect(value).slice(0, LONGEST) };
    try {
      const isPlain = Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype;
      const json = isPlain && JSON.stringify(value);
      if (json && json.length < LONGEST) formats["application/json"] = JSON.parse(json);
    } catch {}
    send({ result: { main, formats } });
  }

  function report(error) {
    const isError = util.types.isNativeError(error);
    const [name, value] = isError ? [String(error.name), String(error.message)] : ["Error", util.inspect(error)];
    const lines = (isError ? String(error.stack) : value).split("\n");
    const ours = lines.findIndex((line) => /^\s+at .*(node:inspector|\[eval\])/.test(line));
    send({ error: { name, value: value.slice(0, LONGEST), traceback: lines.slice(0, ours < 0 ? undefined : ours).join("\n").slice(0, LONGEST) } });
  }

  // The inspector gives a description of a value, and this the value itself.
  async function fetchValue({ objectId, unserializableValue, value }) {
    if (!objectId) return unserializableValue ? (0, eval)(unserializableValue) : value;
    const { result: scope } = await ask("Runtime.evaluate", { expression: "globalThis", objectGroup: "cell" });
    const functionDeclaration = "function (value) { this[Symbol.for('arenite')] = value }";
    await ask("Runtime.callFunctionOn", { objectId: scope.objectId, functionDeclaration, arguments: [{ objectId }] });
    return globalThis[Symbol.for("arenite")];
  }

  // A script can have no `import` statement.
  const withoutImports = (source) =>
    source.replace(/^[ \t]*import\s+(?:([\w$]+)\s*,?\s*)?(?:\*\s*as\s+([\w$]+)\s*|(\{[^}]*\})\s*)?(?:from\s*)?(["'][^"'\n]+["'])/gm, (_, first, all, some, name) => {
      const module = `await ${IMPORT}(${name})`;
      const targets = [first && `{ default: ${first} }`, all, some && some.replace(/\sas\s/g, ": ")].filter(Boolean);
      return targets.length ? targets.map((target) => `const ${target} = ${module};`).join(" ") : `void ${module};`;
    });

  function parses(source) {
    try {
      return Boolean(run.constructor(source));
    } catch {
      return false;
    }
  }

  // Nor does `import()` work here. One that is code, and not within a string, is told by breaking it.
  const withoutImportCalls = (source) =>
    source.replace(/(?<![.\w$])import\s*\(/g, (call, at) => (parses(`${source.slice(0, at)}@${source.slice(at)}`) ? call : `${IMPORT}(`));

  async function run(source, count) {
    if (source.includes("import")) {
      const script = parses(source) ? source : withoutImports(source);
      source = parses(script) ? withoutImportCalls(script) : source;
    }
    const expression = `${source}\n//# sourceURL=cell-${count}`;
    const { result, exceptionDetails } = await ask("Runtime.evaluate", { expression, replMode: true, awaitPromise: true, objectGroup: "cell" });
    const value = await fetchValue(result);
    if (exceptionDetails) throw value;
    return [await value];
  }

  async function readRequest() {
    const read = util.promisify(fs.read);
    const chunks = [];
    for (let missing = Infinity, size = 0; size < missing; ) {
      const { bytesRead, buffer } = await read(CHANNEL, Buffer.allocUnsafe(1 << 16), 0, 1 << 16, null);
      if (bytesRead === 0) process.exit();
      chunks.push(buffer.subarray(0, bytesRead));
      size += bytesRead;
      const head = missing === Infinity && /^\d+\n/.exec(Buffer.concat(chunks).toString("latin1", 0, 20));
      if (head) missing = head[0].length + Number(head[0]);
    }
    const request = Buffer.concat(chunks).toString();
    return request.slice(request.indexOf("\n") + 1).split("\0").slice(0, -2);
  }

  async function serve() {
    for (;;) {
      const [number, count, source, ...variables] = await readRequest();
      const changes = variables.map((variable) => variable.split(/=(.*)/s, 2));
      const before = changes.map(([name]) => [name, process.env[name]]);
      Object.assign(process.env, Object.fromEntries(changes));
      inCell = true;
      send({ begin: Number(number) });
      try {
        const stopped = new Promise((_, reject) => (interrupt = reject));
        const [value] = await Promise.race([stopped, run(source, count)]);
        if (value !== undefined) show(value, true);
      } catch (error) {
        report(error);
      }
      for (const [name, value] of before) value === undefined ? delete process.env[name] : (process.env[name] = value);
      inspector.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
      send({ end: Number(number) });
      inCell = false;
    }
  }

  delete process.env.ARENITE_DRIVER;
  globalThis.display = (...values) => values.forEach((value) => show(value, false));
  globalThis[Symbol.for("arenite.import")] = (name) => import(name);
  // Or what a cell writes could still be waiting here when its end is told.
  for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
  process.on("SIGINT", () => interrupt?.(Object.assign(new Error("the cell was interrupted"), { name: "Interrupted", stack: "" })));
  // A timer that throws must not cost the state.
  for (const event of ["uncaughtException", "unhandledRejection"]) process.on(event, (error) => console.error(error));
  // Or a cell that waits for nothing that Node knows of would end it.
  setInterval(() => {}, 1 << 30);
  inspector.connect();
  serve();
})();
