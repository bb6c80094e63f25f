// Cells to compare with Node. "// ==" starts a case, and "// --" the next cell of a case. Node runs a case as one
// file. One whose name starts with "module" is an ES module there, and its last line gives its value.

// == arithmetic and formats
[6 * 7, 0.1 + 0.2, 2n ** 70n, -0, NaN, Symbol("s"), null, undefined, new Date(0), /a/gi]
// == collections
({ map: new Map([[1, { a: [1, [2, [3]]] }]]), set: new Set("aab"), bytes: Buffer.from("é"), typed: new Uint8Array(2) })
// == console
console.log("%s is %d", "n", 4, { a: 1 }); console.error("to stderr"); console.table([{ a: 1 }]); process.stdout.write("no newline")
// == order of ticks
Promise.resolve().then(() => console.log("then")); console.log("first"); 1
// == a lone string
"only a string"
// == a value before a declaration
7; let after = 1; var more = 2; function later() {} class Later {}
// == the value of if
let flag = false; if (flag) "yes"; else "no"
// == the value of an if that is not taken
1; if (false) 2
// == the value of a loop
for (let i = 0; i < 5; i++) { if (i === 3) continue; i * 10 }
// == the value of a labelled loop
outer: for (const a of [1, 2]) for (const b of [1, 2]) { if (b === 2) continue outer; `${a}${b}` }
// == the value of a switch
switch (2) { case 1: "one"; case 2: "two"; case 3: "three"; break; default: "other" }
// == the value of try
try { "tried"; null.x } catch { "caught" } finally { "finally" }
// == the value of do
let turns = 0; do turns++; while (turns < 3)
// == a function as the value
(() => {})
// == a trailing comment
1 + 1 // two;
// == a hashbang
#!/usr/bin/env node
"ran"
// == hoisting
const early = [double(2), typeof hoisted, hoisted];
var hoisted = 1;
function double(n) { return n * 2 }
early
// == two functions of one name
function twice() { return 1 }
const seen = twice()
function twice() { return 2 }
seen
// == var in blocks and loops
if (true) { var inBlock = 1 } for (var index = 0, other; index < 2; index++); for (var key in { k: 1 }); for (var [first] of [[5]]);
if (false) var never = 1; else var always = 2
// --
[inBlock, index, other, key, first, never, always]
// == a function in a block
if (true) { function fromBlock() { return "block" } }
// --
fromBlock()
// == block scope
let scoped = "outer"; { let scoped = "inner"; const hidden = 1 }
// --
[scoped, typeof hidden]
// == destructuring
const { a: renamed = 5, b: { deep }, short = 6, ...others } = { b: { deep: 1 }, c: 2 }, [head, , ...tail] = "wxyz"; let unset
// --
[renamed, deep, short, others, head, tail, unset]
// == no semicolons
const list = [1, 2]
let copy
;[copy] = list
class Empty {}
[copy].length
function named() {}
(() => console.log(copy))()
var last
`template`
// == names of functions
const arrow = () => {}, Anonymous = class {}; let expression = function () {}; function* generate() {} async function wait() {}
[arrow, Anonymous, expression, generate, wait]
// == the text of functions
function plain(a, /* b */ c) { return a }
function factorial(n) { return n ? n * factorial(n - 1) : 1 }
[String(plain), `${factorial}`, factorial.name, factorial, factorial(5)]
// == a recursive function that is replaced
let calls = 0
function fib(n) { calls++; return n < 2 ? n : fib(n - 1) + fib(n - 2) }
// --
const slowFib = fib, memo = {}
fib = (n) => (memo[n] ??= slowFib(n));
[fib(20), calls]
// == closures share a variable with later cells
let total = 0; const add = (n) => (total += n)
// --
add(2); total *= 10; add(1)
// == classes
class Shape { static count = 0; #sides; static { Shape.count = 10 } constructor(sides) { this.#sides = sides; Shape.count++ } get sides() { return this.#sides } }
// --
class Square extends Shape { constructor() { super(4) } }
[new Square().sides, Shape.count, new Square() instanceof Shape, Square]
// == generators
function* count() { let n = 0; while (true) yield n++ }
const [zero, one] = count(); [zero, one]
// == a constant stays constant
const fixed = 1
// --
try { fixed++ } catch (error) { console.log(error instanceof TypeError, error.message) }
fixed
// == assignment to a constant
const limit = 1;
limit = 2
// == assignment to a constant through eval
const sealed = 1; try { eval("sealed = 2") } catch (error) { error.message }
// == use before the declaration
console.log("before");
tooEarly + 1;
let tooEarly = 1
// == an unknown name
1;

noSuchName
// == an error in a function
function fails() {
  return undefined.property
}
fails()
// == an error of its own class
class Refusal extends Error { name = "Refusal" }
console.log("so far")
throw new Refusal("no")
// == an error from Node
require("fs").readFileSync("/no/such/file")
// == a stack overflow
function forever() { forever() } try { forever() } catch (error) { error.name }
// == strict mode
"use strict";
function self() { return this }
console.log(self());
undeclared = 1
// == sloppy mode
implicit = 010; with ({ inside: 2 }) implicit + inside
// == text that looks like module syntax
const page = `
import React from 'react'
export default await import("x") ${"import.meta"}`; // import a from "b"
[page, /import x from "y"/.source, { import: 1, await: 2 }.import]
// == require
const { join } = require("node:path"); [join("a", "b"), require("./lib/common.cjs"), require("./lib/data.json"), require("old")]
// == one realm
[require("fs").readdirSync("lib") instanceof Array, structuredClone({}) instanceof Object, this === globalThis]
// == characters beyond ASCII
const größe = "😀é", 変数 = größe.length; [größe, 変数]
// == a cell's own eval
const visible = 3; [eval("visible + 1"), new Function("return 2")()]
// == module: default, named and namespace imports
import fs, { existsSync as exists, "readFileSync" as read } from "node:fs"; import os, * as all from "os"
[typeof fs.statSync, exists("/"), read === fs.readFileSync, all.default === os]
// == module: an import is hoisted
const separator = sep
import {
  sep, // a comment with a } in it
} from "path"
separator
// == module: an import for its effect
console.log("second"); import "./lib/effect.mjs"; import {} from "./lib/effect.mjs"
1
// == module: live bindings
import { counter, increment } from "./lib/counter.mjs"
// --
increment(); increment()
counter
// == module: assignment to an import
import { EOL } from "os"
EOL = 1
1
// == module: JSON
import data from "./lib/data.json" with { type: "json" }
const { default: again } = await import("./lib/data.json", { with: { type: "json" } });
[data, data === again]
// == module: a local CommonJS file
import common, { named } from "./lib/common.cjs"
[common, named]
// == module: packages of both kinds
import modern, { kind } from "modern"; import old from "old"; import { extra } from "modern/extra"
[modern, kind, old, extra]
// == module: a missing export
console.log("not printed")
import { absent } from "./lib/counter.mjs"
1
// == module: a dynamic import in a function
async function load(name) { return (await import(`node:${name}`)).default }
// --
(await load("path")).basename("/a/b")
// == module: import.meta
import { createRequire } from "module"
const load2 = createRequire(import.meta.url), here = () => new URL("lib/data.json", import.meta.url);
[load2("old"), here().href === import.meta.resolve("./lib/data.json"), import.meta.resolve("modern").split("/").slice(-2)]
// == module: exported declarations
export const exported = 1, second = 2; export let changing; export var older = 3
export function fn() { return 4 } export async function* gen() {} export class Klass {}
// --
[exported, second, changing, older, fn(), gen, Klass]
// == module: export lists
const listed = 1; export { listed, listed as "other name" }; export * from "os"; export * as space from "path"; export { sep as slash } from "path"
listed
// == module: a default function
const fromDefault = main()
export default function main() { return "main" }
fromDefault
// == module: a default class without a name
export default class { static { console.log("evaluated") } }
(1)
// == module: a default expression
export /* c */ default (console.log("evaluated"), 2)
1
// == module: await in declarations
const [x1, x2] = await Promise.all([1, new Promise((done) => setTimeout(done, 1, 2))]); var x3 = await x2 + 1
// --
({ x1, x2, x3, [await "key"]: await 4 })
// == module: await keeps the order of microtasks
Promise.resolve().then(() => console.log(1)).then(() => console.log(3)); await null; console.log(2)
await 0
// == module: for await
async function* stream() { yield 1; yield 2 } let sum = 0
each: for await (var item of stream()) if (item) { sum += item; continue each }
[sum, item]
// == module: await in a class heading
class Emitter extends (await import("events")).EventEmitter {}
new Emitter().listenerCount("x")
// == module: a rejection that is caught
let outcome; try { await Promise.reject(new Error("no")) } catch ({ message }) { outcome = message } finally { outcome += "!" }
outcome
// == module: an error after an await
await 1
await (async () => {
  throw new RangeError("late")
})()
1
// == module: a child process
import { execFileSync, fork } from "child_process"; import { once } from "events"
const [message] = await once(fork("./lib/child.cjs"), "message");
[execFileSync("echo", ["hi"], { encoding: "utf8" }), message]
// == module: a server and its client
import http from "http"
const server = http.createServer((_, response) => response.end("served")); await new Promise((done) => server.listen(0, "127.0.0.1", done))
const body = await (await fetch(`http://127.0.0.1:${server.address().port}`)).text(); server.close(); server.closeAllConnections()
body
// == module: names that Node has too
function process(x) { return x + 1 } class Buffer {} const JSON = 1; let Map = 2; var URL = 3
import { setTimeout } from "timers/promises"
// --
const { sees } = await import("./lib/globals.mjs"); Map++;
[process(1), Buffer, JSON, Map, URL, await setTimeout(1, "slept"), sees()]
