// The variables that cells declare.
//
// Most are properties of the global object, where they are fast, and where a function from an earlier cell sees a
// later declaration. A name that Node has too, such as `process`, lives in `shadows`. Only cells look there, so
// libraries keep Node's.
"use strict";
const { builtinModules } = require("node:module");
const realm = require("./realm");

const { global } = realm;
const shadows = Object.create(null);

// `node -e` adds these globals, so no library relies on them.
const conveniences = new Set([...builtinModules, "require", "exports", "__filename", "__dirname", "display"]);
for (const name of ["process", "console", "crypto"]) conveniences.delete(name);
const builtIns = new Set(Object.getOwnPropertyNames(global).filter((name) => !conveniences.has(name)));

/** Constants that are plain read-only properties. */
const unguarded = new Set();
/** Names that some cell has an assignment to. */
const assigned = new Set();
let canAssignAnything = false;

function isShadow(name, isBeingDeclared) {
  if (name in shadows) return true;
  if (!isBeingDeclared) return false;
  const existing = Object.getOwnPropertyDescriptor(global, name);
  return builtIns.has(name) || !(existing ? existing.configurable : Object.isExtensible(global));
}

const holderOf = (name) => (isShadow(name, true) ? shadows : global);

function define(name, descriptor) {
  unguarded.delete(name);
  Object.defineProperty(holderOf(name), name, { configurable: true, enumerable: true, ...descriptor });
}

function refuseAssignment() {
  throw new realm.TypeError("Assignment to constant variable.");
}

function setVariable(name, value) {
  define(name, { value, writable: true });
}

/** A read-only property ignores an assignment in silence. An accessor can throw, but is ten times slower to read. */
function setConstant(name, value) {
  if (canAssignAnything || assigned.has(name)) return setImport(name, () => value);
  define(name, { value, writable: false });
  unguarded.add(name);
}

function setImport(name, get) {
  define(name, { get, set: refuseAssignment });
}

function guardConstants(cell) {
  for (const name of cell.assigned) assigned.add(name);
  if (cell.mentioned.has("eval") || cell.mentioned.has("Function")) canAssignAnything = true;
  for (const name of [...(canAssignAnything ? unguarded : cell.assigned)]) {
    const isOurs = unguarded.has(name) && Object.getOwnPropertyDescriptor(holderOf(name), name)?.configurable;
    if (isOurs) setConstant(name, holderOf(name)[name]);
  }
}

/**
 * Prepares a cell's variables. Until its declaration runs, a name keeps what an earlier cell gave it.
 * Returns a function that undoes this for the declarations that never ran.
 */
function declare(cell) {
  guardConstants(cell);
  const pending = [];
  for (const [name, kind] of cell.declarations) {
    const holder = holderOf(name);
    const earlier = Object.getOwnPropertyDescriptor(holder, name);
    const isBuiltInModule = conveniences.has(name) && earlier?.get && !earlier.enumerable;
    const hasValue = earlier && !isBuiltInModule;
    const earlierValue = () => (earlier.get ? Reflect.apply(earlier.get, holder, []) : earlier.value);
    if (kind === "var") {
      setVariable(name, hasValue ? earlierValue() : undefined);
      continue;
    }
    const get = () => {
      if (!hasValue) throw new realm.ReferenceError(`Cannot access '${name}' before initialization`);
      return earlierValue();
    };
    pending.push({ name, holder, earlier, get, wasUnguarded: unguarded.has(name) });
    define(name, { get, set: (value) => (kind === "const" ? setConstant(name, value) : setVariable(name, value)) });
  }
  return () => {
    for (const { name, holder, earlier, get, wasUnguarded } of pending) {
      if (Object.getOwnPropertyDescriptor(holder, name)?.get !== get) continue;
      if (earlier) Reflect.defineProperty(holder, name, earlier);
      else Reflect.deleteProperty(holder, name);
      if (wasUnguarded) unguarded.add(name);
    }
  };
}

module.exports = { shadows, isShadow, declare, setVariable, setConstant, setImport };
