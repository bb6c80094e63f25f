// The JavaScript SDKs `e2b` and `@e2b/code-interpreter`. ../test_e2b_clients.py runs this file.

import assert from "node:assert/strict";
import { mkdtemp, writeFile } from "node:fs/promises";
import { afterEach, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import * as e2b from "e2b";
import { Sandbox, Template, Volume } from "e2b";

const { ARENITE_URL, E2B_API_URL, E2B_SANDBOX_URL } = process.env;
assert(ARENITE_URL && E2B_API_URL === ARENITE_URL && E2B_SANDBOX_URL === ARENITE_URL);
assert(process.env.E2B_VOLUME_API_URL === ARENITE_URL);

const HOME = "/home/user";
const PATIENCE = 60_000;

const output = async (sbx, command, options) => (await sbx.commands.run(command, options)).stdout;
const pids = async (sbx) => (await sbx.commands.list()).map((process) => process.pid);

async function until(condition) {
  for (const giveUp = Date.now() + PATIENCE; !(await condition()); await sleep(20)) {
    assert(Date.now() < giveUp, `waited in vain for ${condition}`);
  }
}

async function listed(query) {
  const ids = [];
  for (const pages = Sandbox.list({ query, limit: 1 }); pages.hasNext;) {
    ids.push(...(await pages.nextItems()).map((info) => info.sandboxId));
  }
  return ids;
}

afterEach(async () => {
  for (const id of await listed()) await Sandbox.kill(id);
});

test("a sandbox is made, described, connected to and killed", async () => {
  const sbx = await Sandbox.create({ timeoutMs: 100_000, metadata: { job: "é" }, envs: { WORD: "hi" } });
  const info = await sbx.getInfo();
  assert.deepEqual([info.sandboxId, info.metadata, info.state], [sbx.sandboxId, { job: "é" }, "running"]);
  assert(Math.abs(info.endAt - info.startedAt - 100_000) < 10_000);
  assert.equal(sbx.getHost(80), `80-${sbx.sandboxId}.e2b.localhost:${new URL(ARENITE_URL).port}`);
  assert.equal(
    await output(await Sandbox.connect(sbx.sandboxId), "echo $WORD $USER $PWD"),
    `hi user ${HOME}\n`,
  );
  assert.deepEqual([await sbx.isRunning(), await sbx.kill()], [true, true]);
  assert.deepEqual([await sbx.isRunning(), await sbx.kill()], [false, false]);
  await assert.rejects(Sandbox.connect(sbx.sandboxId), e2b.SandboxNotFoundError);
});

test("a wrong key and an unknown template are refused", async () => {
  await assert.rejects(Sandbox.create({ apiKey: `e2b_${"0".repeat(40)}` }), e2b.AuthenticationError);
  await assert.rejects(Sandbox.create("absent"), /absent/);
});

test("a listing is filtered and paged", async () => {
  const ids = [];
  for (const team of ["a&b=% é", "c", "a&b=% é"])
    ids.push((await Sandbox.create({ metadata: { team } })).sandboxId);
  await Sandbox.pause(ids[1]);
  assert.deepEqual(await listed(), ids.toReversed());
  assert.deepEqual(await listed({ metadata: { team: "a&b=% é" } }), [ids[2], ids[0]]);
  assert.deepEqual(await listed({ state: ["paused"] }), [ids[1]]);
});

test("a shortened timeout ends the sandbox, and the command that waits on it", async () => {
  const sbx = await Sandbox.create();
  const sleeper = await sbx.commands.run("sleep 600", { background: true });
  await sbx.setTimeout(0);
  await assert.rejects(sleeper.wait(), { name: "TimeoutError", message: /sandbox/i });
  await until(async () => (await listed()).length === 0);
});

test("a command streams its output and reports its exit", async () => {
  const sbx = await Sandbox.create();
  let streamed = "";
  const options = { envs: { WORD: "é" }, cwd: "/tmp", user: "root", onStdout: (text) => (streamed += text) };
  const failing = sbx.commands.run("echo $WORD $PWD $(id -u); echo oops >&2; exit 3", options);
  await assert.rejects(failing, { name: "CommandExitError", exitCode: 3, stderr: "oops\n" });
  assert.equal(streamed, "é /tmp 0\n");
  await assert.rejects(sbx.commands.run("sleep 600", { timeoutMs: 300 }), e2b.TimeoutError);
  await assert.rejects(sbx.commands.run("true", { cwd: "/absent" }), e2b.InvalidArgumentError);
});

test("a background command is listed, fed, rejoined and killed", async () => {
  const sbx = await Sandbox.create();
  const first = await sbx.commands.run("cat", { background: true, stdin: true });
  await first.disconnect();
  assert.deepEqual(await pids(sbx), [first.pid]);
  const second = await sbx.commands.connect(first.pid);
  await second.sendStdin("ping\n");
  await second.closeStdin();
  assert.equal((await second.wait()).stdout, "ping\n");

  const sleeper = await sbx.commands.run("sleep 600", { background: true });
  assert(await sleeper.kill());
  await assert.rejects(sleeper.wait(), { exitCode: -1 });
  assert(!(await sbx.commands.kill(sleeper.pid)));
});

test("a terminal takes input and a new size", async () => {
  const sbx = await Sandbox.create();
  const screen = [];
  const shell = await sbx.pty.create({
    rows: 24,
    cols: 80,
    envs: { WORD: "hi" },
    onData: (data) => screen.push(data),
  });
  await sbx.pty.resize(shell.pid, { rows: 30, cols: 100 });
  await sbx.pty.sendInput(shell.pid, Buffer.from("echo $WORD $(stty size); exit\n"));
  assert.equal((await shell.wait()).exitCode, 0);
  assert.match(Buffer.concat(screen).toString(), /hi 30 100\r\n/);
});

test("any bytes are written and read, in every form", async () => {
  const sbx = await Sandbox.create();
  const content = Uint8Array.from({ length: 1 << 20 }, (_, index) => index);
  const blob = new Blob([content]);
  const forms = [[content.buffer], [blob.stream()], [blob, { useOctetStream: true }], [blob, { gzip: true }]];
  for (const [index, [data, options]] of forms.entries()) {
    const { path } = await sbx.files.write(`deep/é ${index}`, data, options);
    assert.equal(path, `${HOME}/deep/é ${index}`);
    assert.deepEqual(await sbx.files.read(path, { format: "bytes", gzip: options?.gzip }), content);
  }
  const stream = await sbx.files.read("deep/é 0", { format: "stream" });
  assert.deepEqual(await new Response(stream).arrayBuffer(), content.buffer);
  await sbx.files.write("empty", "");
  assert.equal(await sbx.files.read("empty"), "");
});

test("files are listed, described, moved and removed", async () => {
  const { files } = await Sandbox.create();
  await files.write([
    { path: "top/a", data: "één" },
    { path: "top/sub/é", data: "" },
  ]);
  assert.deepEqual([await files.makeDir("top/new"), await files.makeDir("top/new")], [true, false]);
  await files.rename("top/a", "top/c");
  const names = (await files.list("top", { depth: 2 })).map((entry) => entry.name);
  assert.deepEqual(names, ["c", "new", "sub", "é"]);
  const { type, size, owner, permissions, modifiedTime } = await files.getInfo("top/c");
  assert.deepEqual([type, size, owner, permissions], ["file", 5, "user", "-rw-r--r--"]);
  assert(Math.abs(Date.now() - modifiedTime) < PATIENCE);
  assert.equal(await files.read("top/c"), "één");
  await files.remove("top");
  assert(!(await files.exists("top")));
  await assert.rejects(files.read("top/c"), e2b.FileNotFoundError);
});

test("signed addresses upload and download with no key", async () => {
  const sbx = await Sandbox.create();
  const body = new FormData();
  body.append("file", new Blob(["signed"]), "note");
  assert.equal((await fetch(await sbx.uploadUrl("note"), { method: "POST", body })).status, 200);
  const url = await sbx.downloadUrl("note", { useSignatureExpiration: 60 });
  assert.equal(await (await fetch(url)).text(), "signed");
  assert.equal((await fetch(url.replace("path=note", "path=other"))).status, 401);
});

test("a watch sees a change below its folder", async () => {
  const sbx = await Sandbox.create();
  await sbx.files.makeDir("top/sub");
  const events = [];
  const watch = await sbx.files.watchDir("top", ({ type, name }) => events.push(`${type} ${name}`), {
    recursive: true,
  });
  await output(sbx, "echo text > top/sub/new; rm top/sub/new");
  await until(() => events.length >= 3);
  await watch.stop();
  assert.deepEqual(events, ["create sub/new", "write sub/new", "remove sub/new"]);
});

for (const keepMemory of [true, false]) {
  test(`a pause keeps the files, and ${keepMemory ? "also" : "not"} the processes`, async () => {
    const sbx = await Sandbox.create();
    await output(sbx, "echo kept | sudo tee /etc/note");
    const sleeper = await sbx.commands.run("sleep 600", { background: true });
    await sleeper.disconnect();
    assert.deepEqual([await sbx.pause({ keepMemory }), await sbx.pause()], [true, false]);
    assert.deepEqual([(await sbx.getInfo()).state, await sbx.isRunning()], ["paused", false]);
    await sbx.connect();
    assert.equal(await output(sbx, "cat /etc/note"), "kept\n");
    assert.deepEqual(await pids(sbx), keepMemory ? [sleeper.pid] : []);
  });
}

test("a snapshot and a fork have the files of their moment", async () => {
  const sbx = await Sandbox.create();
  await sbx.files.write("note", "early");
  const { snapshotId } = await sbx.createSnapshot();
  assert.deepEqual(
    (await sbx.listSnapshots().nextItems()).map((one) => one.snapshotId),
    [snapshotId],
  );
  const forks = await sbx.fork({ count: 2 });
  await sbx.files.write("note", "late");
  const copies = [...forks, await Sandbox.create(snapshotId)];
  assert.deepEqual(await Promise.all(copies.map((copy) => copy.files.read("note"))), [
    "early",
    "early",
    "early",
  ]);
  assert.deepEqual(
    [await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)],
    [true, false],
  );
});

test("a template is built and used", async () => {
  const fileContextPath = await mkdtemp("context-");
  await writeFile(`${fileContextPath}/note`, "copied");
  const base = () => Template({ fileContextPath }).fromBaseImage();
  const steps = base().setWorkdir("/app").copy("note", "/app/").runCmd("cp note copy && echo $((6 * 7))!");
  const logs = [];
  assert(!(await Template.exists("app")));
  await Template.build(steps, "app", { onBuildLogs: (entry) => logs.push(entry.message) });
  assert(await Template.exists("app"));
  assert.match(logs.join("\n"), /42!/);
  assert.equal(await output(await Sandbox.create("app"), "pwd; cat copy"), "/app\ncopied");
  await assert.rejects(Template.build(base().runCmd("exit 7"), "failing"), {
    name: "BuildError",
    message: /exit 7/,
  });
});

test("a cell keeps its state, streams its output and has rich results", async () => {
  const sbx = await Interpreter.create();
  await sbx.runCode("total = 40");
  let streamed = "";
  const options = { envs: { WORD: "é" }, onStdout: ({ line }) => (streamed += line) };
  const sum = await sbx.runCode("import os; print(os.environ['WORD']); total + 2", options);
  assert.deepEqual([sum.text, streamed, sum.executionCount], ["42", "é\n", 2]);
  const rich = await sbx.runCode(
    "class Bold:\n  def _repr_html_(self): return '<b>'\ndisplay(Bold()); {'a': [1]}",
  );
  const [shown, main] = rich.results;
  assert.deepEqual(
    [shown.html, shown.isMainResult, main.json, main.isMainResult],
    ["<b>", false, { a: [1] }, true],
  );
});

test("a cell that fails or times out leaves the state as it was", async () => {
  const sbx = await Interpreter.create();
  const { error } = await sbx.runCode("total = 1\ntotal / 0");
  assert.deepEqual([error.name, error.value], ["ZeroDivisionError", "division by zero"]);
  assert.match(error.traceback, /total \/ 0/);
  await assert.rejects(sbx.runCode("import time; time.sleep(600)", { timeoutMs: 500 }), e2b.TimeoutError);
  assert.equal((await sbx.runCode("total")).text, "1");
});

test("cells run in JavaScript and in bash", async () => {
  const sbx = await Interpreter.create();
  await sbx.runCode("const total = await Promise.resolve(40)", { language: "javascript" });
  assert.equal((await sbx.runCode("total + 2", { language: "js" })).text, "42");
  const { logs } = await sbx.runCode("echo $(id -un) $HOME", { language: "bash" });
  assert.equal(logs.stdout.join(""), `root ${HOME}\n`);
});

test("a new sandbox lists its default contexts, and a raw bundle has just its own forms", async () => {
  const sbx = await Interpreter.create();
  const languages = (await sbx.listCodeContexts()).map(({ language }) => language);
  assert.deepEqual(languages, ["python", "javascript"]);
  const chart = { type: "pie", title: "T", elements: [{ label: "a", angle: 360, radius: 1 }] };
  const bundle = JSON.stringify({ "text/latex": "$a$", "application/vnd.arenite.chart+json": chart });
  const [result] = (await sbx.runCode(`display(${bundle}, raw=True)`)).results;
  assert.deepEqual([result.text, result.latex, result.chart], [undefined, "$a$", chart]);
});

test("a context has a state of its own until it is restarted or removed", async () => {
  const sbx = await Interpreter.create();
  const context = await sbx.createCodeContext({ cwd: "/tmp" });
  const ids = async () => (await sbx.listCodeContexts()).map(({ id }) => id);
  assert((await ids()).includes(context.id));
  assert.equal((await sbx.runCode("import os; os.getcwd()", { context })).text, "/tmp");
  assert.equal((await sbx.runCode("os")).error.name, "NameError");
  await sbx.restartCodeContext(context);
  assert.equal((await sbx.runCode("os", { context })).error.name, "NameError");
  await sbx.removeCodeContext(context);
  assert(!(await ids()).includes(context.id));
});

test("a volume is made, filled, mounted and destroyed", async () => {
  const { volumeId } = await Volume.create("from-node");
  assert.deepEqual(await Volume.list(), [{ volumeId, name: "from-node" }]);
  assert.equal((await Volume.getInfo(volumeId)).name, "from-node");
  const volume = await Volume.connect(volumeId);
  assert.equal((await volume.makeDir("/a/b", { force: true, mode: 0o750 })).mode, 0o750);
  const { path, size, uid, mtime } = await volume.writeFile("/a/text", "é");
  assert.deepEqual([path, size, uid, Math.abs(mtime - Date.now()) < PATIENCE], ["/a/text", 2, 1000, true]);
  await volume.writeFile("/a/streamed", new Blob(["xyz"]).stream());
  await volume.writeFile("/a/empty", new ArrayBuffer(0));
  await assert.rejects(volume.writeFile("/a/text", "", { force: false }), e2b.VolumeError);
  assert.equal((await volume.updateMetadata("/a/text", { mode: 0o600 })).mode, 0o600);
  const names = (await volume.list("/", { depth: 2 })).map((entry) => entry.name);
  assert.deepEqual(names, ["a", "b", "empty", "streamed", "text"]);

  const sbx = await Sandbox.create({ volumeMounts: { "/mnt/data": volume } });
  assert.equal(await output(sbx, "cd /mnt/data/a; cat streamed; echo >> text"), "xyz");
  assert.deepEqual((await sbx.getInfo()).volumeMounts, [{ name: "from-node", path: "/mnt/data" }]);
  await sbx.kill();
  assert.deepEqual([await volume.readFile("/a/text"), await volume.readFile("/a/empty")], ["é\n", ""]);
  assert.deepEqual([...(await volume.readFile("/a/streamed", { format: "bytes" }))], [120, 121, 122]);
  assert.equal(await (await volume.readFile("/a/streamed", { format: "blob" })).text(), "xyz");
  assert.equal(await new Response(await volume.readFile("/a/streamed", { format: "stream" })).text(), "xyz");
  await volume.remove("/a");
  assert.equal(await volume.exists("/a"), false);
  await assert.rejects(volume.readFile("/a/text"), e2b.VolumePathNotFoundError);
  assert.deepEqual([await Volume.destroy(volumeId), await Volume.destroy(volumeId)], [true, false]);
});

test("secrets are made, changed, listed and destroyed, and header rules refer to them", async () => {
  const { Secret } = e2b;
  const made = await Secret.create("API-Key", "a-first-value", { metadata: { team: "a" } });
  assert.deepEqual([made.name, made.version, made.metadata], ["api-key", 1, { team: "a" }]);
  assert.equal((await Secret.update(made.secretId, "a-second-value")).version, 2);
  assert.equal((await Secret.getInfo("api-key")).secretId, made.secretId);
  assert.deepEqual((await Secret.list().nextItems()).map((secret) => secret.name), ["api-key"]);

  const headers = { Authorization: `Bearer ${Secret.fill("api-key")}` };
  const rules = { "api.example.com": [{ transform: { headers } }] };
  const sbx = await Sandbox.create({ network: { rules } });
  assert.deepEqual((await sbx.getInfo()).network.rules, rules);
  assert.match(await output(sbx, "openssl x509 -in $NODE_EXTRA_CA_CERTS -noout -text"), /DNS:api.example.com/);
  assert.deepEqual([await Secret.destroy("api-key"), await Secret.exists("api-key")], [true, false]);
});
