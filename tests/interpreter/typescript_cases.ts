// Cells with the value that each must have, after "// =>". "// ==" starts a case, and "// --" its next cell.

// == annotations
let n: number = 1, later!: string; const pair: [a: number, b?: string] = [2]
function f(this: void, a: number, b?: string, { c }: { c?: number } = {}, ...rest: number[]): number { return a + rest.length }
try { throw 1 } catch (error: unknown) {}
[n, later, pair, f(1, "", {}, 0), f.length]
// => [ 1, undefined, [ 2 ], 2, 2 ]
// == types and interfaces
interface User<T = {}> extends Object { name: string }
type Names = { [K in keyof User as `get${K}`]: User[K] }
declare const missing: number; declare function gone(): void; declare class Absent {} declare enum No {} declare module "m" {} declare global {}
// --
const user: User = { name: "Ada" }; [user, typeof missing, typeof Absent]
// => [ { name: 'Ada' }, 'undefined', 'undefined' ]
// == casts
const list = [1] as const, any = <any>list, checked = { a: 1 } satisfies object; let target: any
(target as number) = 2; (<any>target)++; target!++;
[any[0]!, checked!.a, target, (1 + 2 as number) * 3]
// => [ 1, 1, 4, 9 ]
// == generics
function first<const T extends unknown[]>(items: T): T[0] { return items[0] }
const same = async <T,>(x: T): Promise<T> => x, bound = first<number[]>;
[first<string[]>(["a"]), await same<number>(1), bound([2]), new Set<number>([3]), 1 < 2, String.raw<any>`x`]
// => [ 'a', 1, 2, Set(1) { 3 }, true, 'x' ]
// == types over several lines
const make = (): {
  a: number
} => ({ a: 1 })
function wrap() { return <
  T
>(x: T) => x }
[make(), wrap()(2)]
// => [ { a: 1 }, 2 ]
// == no semicolons
const one = 1
type Between = number
[one].forEach((x) => x)
const two = 2 as number
interface Also {}
(two)
// => 2
// == overloads
function size(x: string): number
function size(x: number[]): number
function size(x: any): x is never { return x.length }
size("abc")
// => 3
// == classes
interface Named { name: string }
abstract class Base<T> implements Named {
  abstract area(): number; abstract sides: number; declare ghost: T; [key: string]: any
  public name = "base"
  private ["computed"]? = 1
  protected static readonly count: number = 2
  optional?: string; sure!: number; readonly = 3
  describe?(): string
  public get<U>(x?: U): void; public get(x?: any) { return x }
}
class Box extends Base<number> implements Named, Object { sides = 4; public override area(): number { return Box.count } }
const Unnamed = class implements Named { name = "" };
[Object.keys(new Box()).join(), new Box().area(), new Box().get(5), Unnamed]
// => [ 'name,computed,optional,sure,readonly,sides', 2, 5, [class Unnamed] ]
// == parameter properties
class Point { constructor(public x: number, private readonly y = 2, plain?: number) {} }
// --
class Point3 extends Point { constructor(x: number, protected z?: number) { const twice = x * 2; super(twice)
  this.z!++ } }
new Point3(1, 5)
// => Point3 { x: 2, y: 2, z: 6 }
// == enums
enum Color { Red, Green = 5, Blue, /* last */ }
const enum Flag { A = 1 << 0, B = 1 << 1, Both = A | B, "odd name" = Flag.Both + 1, default }
enum Word { Yes = "yes", Word = `w` }
// --
[Color.Blue, Color[5], Flag.Both, Flag["odd name"], Flag.default, Word]
// => [ 6, 'Green', 3, 4, 5, { Yes: 'yes', Word: 'w' } ]
// == enums merge within a cell, and are local to a function
enum Merged { A = 1 } enum Merged { B = A + 1 }
function local() { enum Merged { C } return Merged }
[Merged, local()]
// => [ { '1': 'A', '2': 'B', A: 1, B: 2 }, { '0': 'C', C: 0 } ]
// == an enum has no value of its own
1; enum Quiet { A }
// => 1
// == namespaces
namespace Geometry {
  const hidden = 2
  export const { pi } = { pi: 3 }
  export let calls = 0
  export function area(r: number) { calls++; return pi * r ** hidden }
  export enum Unit { Cm }
  export namespace Inner { export class Deep {} }
  export interface OnlyAType {}
}
namespace Geometry { export const twice = area(1) * 2; export namespace Inner { export const more = 1 } }
// --
import Deep = Geometry.Inner.Deep
Geometry.calls += 10; Geometry.area(1);
[Geometry.twice, Geometry.calls, Geometry.Unit.Cm, Geometry.Inner, "hidden" in Geometry, Deep]
// => [ 6, 12, 0, { Deep: [class Deep], more: 1 }, false, [class Deep] ]
// == dotted, merged and empty namespaces
namespace A.B.C { export const d = 1 } namespace A.B { export const e = C.d + 1 }
function tool() {} namespace tool { export const version = 2 }
namespace Types { export type T = 1 } const Types = 3;
[A.B, tool.version, Types]
// => [ { C: { d: 1 }, e: 2 }, 2, 3 ]
// == imports of types
import type { Nothing } from "no-such-package"; import type Default from "no-such-package"
import { type Stats, existsSync, type Dirent as Entry } from "fs"
import { ParsedPath, parse } from "path"
import os = require("os")
const parsed: ParsedPath = parse("/a.b");
[existsSync("/"), parsed.ext, os.EOL, typeof Stats]
// => [ true, '.b', '\n', 'undefined' ]
// == exports
export type T = 1; export interface I {} export type { Nothing } from "no-such-package"; export default interface D {}
export enum Shown { A = 7 } export namespace Space { export const b = 8 } export abstract class K {} export const c: number = 9
export { type T as U, c as d };
[Shown.A, Space.b, K, c]
// => [ 7, 8, [class K], 9 ]
// == an object
{ a: 1 as number, b: "é: string" }
// => { a: 1, b: 'é: string' }
