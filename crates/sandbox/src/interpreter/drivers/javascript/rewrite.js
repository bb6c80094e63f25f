// Rewrites a cell as a function whose top-level declarations outlive it.
//
// Each such declaration becomes an assignment to a variable that `scope.js` has prepared. Imports and exports are
// taken out. The function is called twice: first it only assigns the cell's functions, which hoists them, and
// then it runs the rest. Its parameter is the object that `cell.js` makes.
"use strict";
const { Edits } = require("./edits");
const { parse, children, namesIn, variablesIn, lineOf } = require("./parser");

const CELL = "$arenite";
const IS_FUNCTION = /^(FunctionDeclaration|FunctionExpression|ArrowFunctionExpression|StaticBlock)$/;
/** These have the value `undefined` unless a statement in them has another. */
const RESETS_VALUE = /^(If|For|ForIn|ForOf|While|DoWhile|Switch|Try|With)Statement$/;

const isUsing = (node) => node.type === "VariableDeclaration" && node.kind.endsWith("using");
const nameOf = (node) => node.name ?? node.value;

class Rewriter {
  constructor(source, isShadow) {
    this.source = source;
    this.isShadow = isShadow;
    this.program = parse(source);
    this.variables = variablesIn(this.program);
    this.edits = new Edits(source);
    /** From a name to `var`, `let` or `const`. */
    this.declarations = new Map();
    this.imports = [];
    this.hasAwait = false;
    this.isStrict = this.program.body.some((statement) => statement.directive === "use strict");
    // A `using` lasts to the end of its block, so such a cell has to stay one block.
    this.isOneBlock = this.program.body.some(isUsing);
  }

  rewrite() {
    const { edits, program, source } = this;
    const opening = { start: 0, end: 0, text: "" };
    edits.list.push(opening);
    if (source.startsWith("#!")) edits.replace(0, 2, "//");

    const statements = program.body.map((statement) => this.withoutModuleSyntax(statement));
    for (const statement of statements) this.noteLexicalNames(statement);
    const last = statements.findLast((statement) => statement && !/Declaration$|^Empty/.test(statement.type));
    const usesShadows = this.mentionsShadow(program);
    // `with` makes every variable slow, so it goes around as little as it can. Strict code cannot contain it.
    const isAllInWith = usesShadows && (this.isStrict || this.isOneBlock);
    for (const statement of statements) {
      if (!statement) continue;
      const needsWith = usesShadows && !isAllInWith && this.mentionsShadow(statement);
      this.topLevel(statement, needsWith ? `with(${CELL}.shadows)` : "", statement === last);
    }

    opening.text = `${CELL}=>{${isAllInWith ? `with(${CELL}.shadows)` : ""}return ${this.hasAwait ? "async" : ""}()=>{`;
    opening.text += `${this.isStrict ? '"use strict";' : ""}if(!${CELL}.isHoisting){`;
    const { code, sourceColumn } = edits.apply();
    const { declarations, imports, hasAwait, variables } = this;
    return { code: `${code}\n}}}`, sourceColumn, declarations, imports, hasAwait, ...variables };
  }

  mentionsShadow(node) {
    const { mentioned } = node === this.program ? this.variables : variablesIn(node);
    return [...mentioned].some((name) => this.isShadow(name, this.declarations.has(name) || this.declaresVar(name)));
  }

  declaresVar(name) {
    if (!this.varNames) {
      this.varNames = new Set();
      const pending = [this.program];
      while (pending.length > 0) {
        const node = pending.pop();
        if (node.kind === "var") {
          for (const name of node.declarations.flatMap(({ id }) => namesIn(id))) this.varNames.add(name);
        }
        if (IS_FUNCTION.test(node.type) || node.type.endsWith("Expression")) continue;
        for (const child of children(node)) pending.push(child);
      }
    }
    return this.varNames.has(name);
  }

  /** Returns the statement that is left, if any. */
  withoutModuleSyntax(node) {
    if (!/^(Import|Export)/.test(node.type)) return node;
    const { declaration } = node;
    if (!declaration) {
      if (node.source) this.noteImport(node);
      this.edits.replace(node.start, node.end, ";");
      return null;
    }
    if (node.type === "ExportNamedDeclaration" || (declaration.type.endsWith("Declaration") && declaration.id)) {
      this.edits.replace(node.start, declaration.start, ";");
      return declaration;
    }
    // The expression may be in parentheses, which are not part of its node.
    const keywords = /export(?:\s|\/\/.*|\/\*[^]*?\*\/)+default/y;
    keywords.lastIndex = node.start;
    const start = node.start + keywords.exec(this.source)[0].length;
    this.edits.replace(node.start, start, ";");
    declaration.type = declaration.type.replace("Declaration", "Expression");
    return { type: "ExpressionStatement", start, end: node.end, expression: declaration, isExport: true };
  }

  noteImport(node) {
    const bindings = (node.specifiers ?? []).map((specifier) => {
      if (specifier.type === "ExportSpecifier") return { imported: nameOf(specifier.local) };
      const local = specifier.local.name;
      this.declarations.set(local, "const");
      if (specifier.type === "ImportNamespaceSpecifier") return { local };
      return { local, imported: specifier.imported ? nameOf(specifier.imported) : "default" };
    });
    const attributes = Object.fromEntries((node.attributes ?? []).map(({ key, value }) => [nameOf(key), value.value]));
    const { line, column } = lineOf(this.source, node.start);
    this.imports.push({ specifier: node.source.value, attributes, bindings, position: { line, column: column + 1 } });
  }

  noteLexicalNames(node) {
    if (node?.type === "FunctionDeclaration") this.declarations.set(node.id.name, "var");
    if (node?.type === "ClassDeclaration") this.declarations.set(node.id.name, "let");
    if (node?.kind === "let" || node?.kind === "const") {
      for (const name of node.declarations.flatMap(({ id }) => namesIn(id))) this.declarations.set(name, node.kind);
    }
  }

  topLevel(node, prefix, givesValue) {
    const { edits } = this;
    if (node.type === "FunctionDeclaration") return this.hoist(node, prefix);
    if (prefix) edits.insert(node.start, `;${prefix}{`);
    if (node.type === "ClassDeclaration") {
      edits.insert(node.start, `;${node.id.name}=`);
      this.visitChildren(node, { isTop: true });
      edits.insert(node.end, ";");
    } else if (node.type === "VariableDeclaration" && !isUsing(node)) {
      this.declarationStatement(node);
    } else {
      this.visit(node, { isTop: true, givesValue });
    }
    if (prefix) edits.insert(node.end, "}");
  }

  hoist(node, prefix) {
    const { edits } = this;
    const { name } = node.id;
    if (this.isOneBlock) return this.visit(node, { isTop: true });
    edits.insert(node.start, `}else ${prefix}{${name}=`);
    // Inside a function expression, its own name would mean itself even after a cell has assigned to that name.
    const isRecursive = variablesIn(node.body).mentioned.has(name);
    if (isRecursive) edits.replace(node.id.start, node.id.end, "");
    this.visitChildren(node, {});
    if (isRecursive) edits.insert(node.end, `;${CELL}.keepText(${name},${node.start},${node.end})`);
    edits.insert(node.end, `}if(!${CELL}.isHoisting){`);
  }

  /** `let a = 1, b` becomes `var{}=[a = 1, b=void 0];`, which like it has no value and fits wherever it did. */
  declarationStatement(node) {
    this.assignments(node, "var{}=[");
    const { end } = node.declarations.at(-1);
    this.edits.insert(end, end === node.end ? "];" : "]");
  }

  assignments(node, opening) {
    this.edits.replace(node.start, node.start + node.kind.length, opening);
    for (const declarator of node.declarations) {
      if (node.kind === "var") {
        for (const name of namesIn(declarator.id)) this.declarations.set(name, "var");
      }
      this.visitChildren(declarator, { isTop: true });
      if (!declarator.init && node.kind !== "var") this.edits.insert(declarator.end, "=void 0");
    }
  }

  /** `isTop`: outside all functions. `givesValue`: the statement may give the cell its value. */
  visit(node, { isTop, givesValue, parent }) {
    const { edits } = this;
    if (node.type === "MetaProperty" && node.meta.name === "import") {
      return edits.replace(node.start, node.end, `${CELL}.meta`);
    }
    if (!isTop) return this.visitChildren(node, {});
    if (IS_FUNCTION.test(node.type)) {
      this.visitChildren(node, {});
      if (node.type === "FunctionDeclaration") this.publishFunction(node, parent);
      return;
    }
    if (node.await || node.kind === "await using") this.hasAwait = true;

    // An interrupted cell must not go on when what it awaited arrives, nor catch its own end.
    let [before, after] = ["", ""];
    if (node.type === "AwaitExpression") {
      this.hasAwait = true;
      [before, after] = [`${CELL}.resume(`, ")"];
    } else if (parent?.await && node === parent.body) {
      [before, after] = [`{${CELL}.resume();`, "}"];
    } else if (parent?.type === "CatchClause" && node === parent.body) {
      edits.insert(node.start + 1, `${CELL}.resume();${givesValue ? `${CELL}.value=void 0;` : ""}`);
    }
    if (givesValue && parent && parent.type !== "LabeledStatement" && RESETS_VALUE.test(node.type)) {
      [before, after] = [`${before}{${CELL}.value=void 0;`, `}${after}`];
    }
    if (before) edits.insert(node.start, before);
    if (node.kind === "var") {
      if (node === parent?.init || node === parent?.left) this.assignments(node, "");
      else this.declarationStatement(node);
    } else if (node.type === "ExpressionStatement" && (givesValue || node.isExport)) {
      this.keepValue(node);
    } else {
      this.visitChildren(node, { isTop, givesValue });
    }
    if (after) edits.insert(node.end, after);
  }

  keepValue(statement) {
    const hasSemicolon = this.source[statement.end - 1] === ";";
    this.edits.insert(statement.start, `${CELL}.value=(`);
    this.visit(statement.expression, { isTop: true });
    if (hasSemicolon) this.edits.insert(statement.end - 1, ")");
    else this.edits.insert(statement.end, ");");
  }

  visitChildren(node, { isTop, givesValue }) {
    let last;
    for (const child of children(node).sort((a, b) => a.start - b.start)) {
      // The key and the value of a shorthand property can be one node.
      if (child === last) continue;
      last = child;
      this.visit(child, { isTop, givesValue: givesValue && child !== node.finalizer, parent: node });
    }
  }

  /** Outside strict mode, a plain function in a block is also a variable of the cell. */
  publishFunction(node, parent) {
    const { name } = node.id;
    if (parent) {
      const isPlain = !this.isStrict && !node.async && !node.generator;
      const isInList = parent.type === "BlockStatement" || parent.type === "SwitchCase";
      if (!isPlain || !isInList || (this.declarations.get(name) ?? "var") !== "var") return;
    }
    this.edits.insert(node.end, `var{}=[${CELL}.publish("${name}",${name})];`);
  }
}

/** `isShadow(name, isDeclaredHere)` tells whether a variable lives in `shadows`. */
function rewrite(source, isShadow) {
  return new Rewriter(source, isShadow).rewrite();
}

module.exports = { rewrite };
