// Carries out a cell's `import` statements, gives it `import.meta`, and helps `require` find new packages.
"use strict";
const { existsSync } = require("node:fs");
const Module = require("node:module");
const { join } = require("node:path");
const { cwd } = require("node:process");
const { pathToFileURL } = require("node:url");
const realm = require("./realm");
const scope = require("./scope");

const { then } = realm.Promise.prototype;
// Cells resolve names as the script of `node -e` does.
const dirname = cwd();
const filename = join(dirname, "[eval]");
const url = pathToFileURL(filename).href;
let meta;

/** Awaits a promise of the cells' realm, whatever they have done to `Promise`. The value comes in an array. */
function settled(promise) {
  return new Promise((resolve, reject) => Reflect.apply(then, promise, [(value) => resolve([value]), reject]));
}

async function importMeta() {
  if (!meta) {
    const [module] = await settled(realm.importModule("data:text/javascript,export default import.meta"));
    const resolve = (specifier) => module.default.resolve(specifier, url);
    meta = Object.assign(Object.create(null), { dirname, filename, main: true, resolve, url });
  }
  return meta;
}

/** `mayBeType(name)` tells whether a name that the module lacks can be left out. */
async function runImport({ specifier, attributes, bindings }, mayBeType) {
  const [module] = await settled(realm.importModule(specifier, { with: attributes, assert: attributes }));
  const isMissing = ({ imported }) => imported !== undefined && !(imported in module);
  const missing = bindings.find((binding) => isMissing(binding) && !mayBeType(binding.local));
  if (missing) {
    const message = `The requested module '${specifier}' does not provide an export named '${missing.imported}'`;
    throw new realm.SyntaxError(message);
  }
  return () => {
    for (const binding of bindings) {
      const { local, imported } = binding;
      if (local === undefined || isMissing(binding)) continue;
      if (imported === undefined) scope.setConstant(local, module);
      else scope.setImport(local, () => module[imported]);
    }
  };
}

/**
 * `require` remembers for good that a package.json was missing, so a cell could not install a package after it had
 * failed to load it. This keeps `require` from looking where the package is not.
 */
function letPackagesArriveLater() {
  const findPath = Module._findPath;
  Module._findPath = (request, folders, ...others) => {
    const name = /^(@[^/]+\/)?[^./][^/]*/.exec(request)?.[0];
    if (name && folders) {
      const endings = ["", ...Object.keys(Module._extensions)];
      const hasPackage = (folder) => endings.some((ending) => existsSync(`${folder}/${name}${ending}`));
      folders = Array.prototype.filter.call(folders, hasPackage);
    }
    return Reflect.apply(findPath, Module, [request, folders, ...others]);
  };
}

module.exports = { letPackagesArriveLater, settled, importMeta, runImport };
