// Parses a cell: a script that may also have module syntax and top-level `await`.
"use strict";
const acorn = require("./acorn");
const realm = require("./realm");

const tokens = acorn.tokTypes;

/** An older Node's acorn knows less syntax than its V8 does. */
class CellParser extends acorn.Parser {
  parseImport(node) {
    this.moduleStatement = node;
    return super.parseImport(node);
  }

  parseExport(node, exported) {
    this.moduleStatement = node;
    return super.parseExport(node, exported);
  }

  // `semicolon` reads the attributes, on every version.
  parseWithClause() {
    return [];
  }

  semicolon() {
    const statement = this.moduleStatement;
    const isAssert = this.isContextual("assert") && !this.canInsertSemicolon();
    if (statement?.source?.end === this.lastTokEnd && (this.type === tokens._with || isAssert)) {
      this.next();
      if (this.type !== tokens.braceL) this.unexpected();
      statement.attributes = this.parseObj(false).properties;
      for (const { value, start } of statement.attributes) {
        if (typeof value?.value !== "string") this.raise(start, "An import attribute must be a string");
      }
    }
    super.semicolon();
  }

  parseDynamicImport(node) {
    this.next();
    node.arguments = this.parseExprList(tokens.parenR, true, false);
    return this.finishNode(node, "ImportExpression");
  }

  // V8 checks these.
  get allowUsing() {
    return true;
  }
  validateRegExpFlags() {}
  validateRegExpPattern() {}

  raise(offset, message) {
    const { line, column } = acorn.getLineInfo(this.input, offset);
    throw syntaxError(message, line, column + 1);
  }

  raiseRecoverable(offset, message) {
    this.raise(offset, message);
  }
}

/** `position` is for the traceback. */
function syntaxError(message, line, column) {
  return Object.defineProperty(new realm.SyntaxError(message), "position", { value: { line, column } });
}

function parse(source) {
  return CellParser.parse(source, {
    ecmaVersion: "latest",
    allowAwaitOutsideFunction: true,
    allowHashBang: true,
    allowImportExportEverywhere: true,
  });
}

function children(node) {
  const found = [];
  for (const value of Object.values(node)) {
    for (const item of Array.isArray(value) ? value : [value]) {
      if (item instanceof acorn.Node) found.push(item);
    }
  }
  return found;
}

/** The variables that a pattern declares or assigns to. */
function namesIn(pattern) {
  switch (pattern?.type) {
    case "Identifier":
      return [pattern.name];
    case "ArrayPattern":
      return pattern.elements.flatMap(namesIn);
    case "ObjectPattern":
      return pattern.properties.flatMap((property) => namesIn(property.value ?? property));
    case "AssignmentPattern":
      return namesIn(pattern.left);
    case "RestElement":
      return namesIn(pattern.argument);
    default:
      return [];
  }
}

/** The names of all variables that the code mentions, and of those that it assigns to, in whatever scope. */
function variablesIn(root) {
  const mentioned = new Set();
  const assigned = new Set();
  const pending = [root];
  let hasImportMeta = false;
  while (pending.length > 0) {
    const node = pending.pop();
    if (node.type === "Identifier") mentioned.add(node.name);
    if (node.type === "MetaProperty" && node.meta.name === "import") hasImportMeta = true;
    if (node.type === "ImportDeclaration") continue;
    if (/^(AssignmentExpression|UpdateExpression|ForInStatement|ForOfStatement)$/.test(node.type)) {
      for (const name of namesIn(node.left ?? node.argument)) assigned.add(name);
    }
    const label = node.computed || node.shorthand ? null : (node.property ?? node.key);
    for (const child of children(node)) {
      if (child !== label) pending.push(child);
    }
  }
  return { mentioned, assigned, hasImportMeta };
}

module.exports = { parse, children, namesIn, variablesIn, syntaxError, lineOf: acorn.getLineInfo };
