// Compiles and runs one cell.
"use strict";
const { isPromise } = require("node:util").types;
const { Script } = require("node:vm");
const { importMeta, runImport, settled } = require("./imports");
const { syntaxError } = require("./parser");
const realm = require("./realm");
const { rewrite } = require("./rewrite");
const scope = require("./scope");
const { addSource } = require("./traceback");
const typescript = realm.isTypeScript ? require("./typescript") : null;

function compileAsIs(source) {
  const script = typescript ? typescript.toJavaScript(source) : source;
  return { script, ...rewrite(script, scope.isShadow) };
}

/** As in Node's REPL, `{ a: 1 }` is an object rather than a block, if it can be. */
function compile(source) {
  const trimmed = source.trim();
  if (trimmed.startsWith("{") && trimmed.endsWith("}")) {
    try {
      return compileAsIs(`(${source}\n)`);
    } catch {
      // It is a block, or has an error that the next try reports.
    }
  }
  return compileAsIs(source);
}

function evaluate({ code, sourceColumn }, name) {
  try {
    return realm.evaluate(`${code}\n//# sourceURL=${name}`);
  } catch (error) {
    // V8 has found what the parser let pass, such as a bad regular expression. Only a script's error says where.
    try {
      new Script(code, { filename: name });
    } catch ({ stack }) {
      const [, line, indent] = /^.*:(\d+)\n.*\n(\s*)/.exec(stack) ?? [];
      if (line) throw syntaxError(error.message, Number(line), sourceColumn(Number(line), indent.length + 1));
    }
    throw error;
  }
}

class Cell {
  constructor(name, source) {
    this.name = name;
    this.source = source;
    this.isOver = false;
    /** The place to blame for an error that has no frame in the cell. */
    this.position = undefined;
    this.undoPending = () => {};
  }

  /** Resolves to an array with the cell's value. */
  async run() {
    const compiled = compile(this.source);
    addSource(this.name, compiled.sourceColumn);
    const helpers = this.helpers(compiled);
    const body = evaluate(compiled, this.name)(helpers);
    if (compiled.hasImportMeta) helpers.meta = await importMeta();

    const binders = [];
    for (const statement of compiled.imports) {
      this.position = statement.position;
      binders.push(await runImport(statement, (name) => typescript && !compiled.mentioned.has(name)));
      helpers.resume();
    }
    this.position = undefined;
    helpers.resume();
    this.undoPending = scope.declare(compiled);
    for (const bind of binders) bind();

    body();
    helpers.isHoisting = false;
    const running = body();
    if (compiled.hasAwait) await settled(running);
    const { value } = helpers;
    // The cell's functions keep `helpers` alive.
    helpers.value = undefined;
    if (!isPromise(value)) return [value];
    // A subclass may start its work only in its own `then`.
    return Object.getPrototypeOf(value) === realm.Promise.prototype ? settled(value) : [await value];
  }

  /** What the code from `rewrite.js` uses. */
  helpers({ script }) {
    return {
      isHoisting: true,
      value: undefined,
      shadows: scope.shadows,
      publish: scope.setVariable,
      resume: (value) => {
        if (this.isOver) throw new Error("the cell was interrupted");
        return value;
      },
      keepText: (declared, start, end) => {
        const value = () => script.slice(start, end);
        Object.defineProperty(declared, "toString", { value, configurable: true, writable: true });
      },
    };
  }

  end() {
    this.isOver = true;
    this.undoPending();
  }
}

module.exports = { Cell };
