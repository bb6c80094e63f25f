// Loads the driver into a realm of its own, where nothing that a cell does to globals or prototypes reaches it.
// `../mod.rs` has the protocol.
(() => {
  const vm = require("vm");
  const { sources, isTypeScript } = JSON.parse(process.env.ARENITE_MODULES);
  delete process.env.ARENITE_DRIVER;
  delete process.env.ARENITE_MODULES;
  // Or a cell's child processes would get the driver's options.
  process.execArgv = [];

  // A cell is the main module, as a script would be, so what it guards with `require.main === module` runs.
  const Module = require("module");
  const main = Object.assign(new Module("."), { filename: require("path").resolve("[eval]"), path: process.cwd() });
  const own = { module: main, exports: main.exports, __filename: main.filename, __dirname: main.path };
  // Node puts its own `module` back when this script returns.
  process.nextTick(() => {
    for (const [name, value] of Object.entries(own)) {
      Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
    }
  });
  require.main = main;
  process.argv[1] = main.filename;

  // Node carries acorn for its own REPL.
  process.noDeprecation = true;
  sources["./acorn"] = process.binding("natives")["internal/deps/acorn/acorn/dist/acorn"];
  process.noDeprecation = false;
  if (!sources["./acorn"]) throw new Error("this build of Node has no JavaScript parser; use an official build");

  // Node resolves `import()` only in code that comes from a script of its own, such as this one.
  const globalEval = eval;
  const modules = {
    "./realm": {
      global: globalThis,
      evaluate: (code) => globalEval(code),
      importModule: (specifier, options) => import(specifier, options),
      sources,
      isTypeScript,
      Object,
      Promise,
      ReferenceError,
      SyntaxError,
      TypeError,
    },
  };
  const parsingContext = vm.createContext(Object.create(null));

  function load(name) {
    if (name.startsWith("node:")) return require(name);
    if (!modules[name]) {
      const module = { exports: {} };
      const options = { parsingContext, filename: `arenite:${name.slice(2)}` };
      vm.compileFunction(sources[name], ["require", "module", "exports"], options)(load, module, module.exports);
      modules[name] = module.exports;
    }
    return modules[name];
  }

  load("./driver");
})();
