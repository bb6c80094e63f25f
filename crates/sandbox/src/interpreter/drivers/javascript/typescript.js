// Turns TypeScript into JavaScript with the executable of `crates/typescript`, which the host sends first.
"use strict";
const { spawnSync } = require("node:child_process");
const { closeSync, openSync, unlinkSync, writeFileSync } = require("node:fs");
const { env, pid } = require("node:process");
const { syntaxError } = require("./parser");

const HAS_SYNTAX_ERROR = 1;
/** Some may be missing, full, or forbid execution. */
const folders = ["/dev/shm", env.TMPDIR, "/tmp", env.HOME].filter(Boolean);
let executable;
let descriptor;

function setExecutable(bytes) {
  executable = bytes;
}

/** The file loses its name before it has any content, so no listing or snapshot has it. */
function store(folder) {
  const path = `${folder}/.arenite-${pid}-${Math.random().toString(36).slice(2)}`;
  const writer = openSync(path, "wx", 0o700);
  try {
    // A file that is open for writing cannot be executed.
    let reader;
    try {
      reader = openSync(path, "r");
    } finally {
      unlinkSync(path);
    }
    descriptor = reader;
    writeFileSync(writer, executable);
  } finally {
    closeSync(writer);
  }
}

function run(input) {
  const stdio = ["pipe", "pipe", "pipe", descriptor];
  const options = { input, stdio, argv0: "typescript", cwd: "/", env: {}, encoding: "utf8", maxBuffer: Infinity };
  const done = spawnSync("/proc/self/fd/3", [], options);
  if (done.error) throw done.error;
  return done;
}

function storeAndRun(input) {
  const failures = [];
  for (const folder of folders) {
    try {
      store(folder);
      const done = run(input);
      executable = undefined;
      return done;
    } catch (error) {
      failures.push(`${folder}: ${error.code}`);
      if (descriptor !== undefined) closeSync(descriptor);
      descriptor = undefined;
    }
  }
  throw new Error(`cannot start the TypeScript compiler (${failures.join(", ")}); make room in one of these folders`);
}

/** Every line stays where it was. */
function toJavaScript(source) {
  const { status, signal, stdout, stderr } = executable ? storeAndRun(source) : run(source);
  if (status === 0) return stdout;
  if (status !== HAS_SYNTAX_ERROR) throw new Error(`the TypeScript compiler ended with ${signal ?? status}: ${stderr.trim()}`);
  const [line, column, ...message] = stdout.split("\n");
  throw syntaxError(message.join("\n"), Number(line), Number(column));
}

module.exports = { setExecutable, toJavaScript };
