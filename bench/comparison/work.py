"""The rows that do real work: moving bytes, computing, building, and HumanEval."""

import base64
import collections
import contextlib
import functools
import json
import os
import random
import runpy
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import REPOSITORY, spawner

from .client import BLOCK, HOME, SUCCESS, Connection, content_route
from .peers import BARE, DOCKER, SYSTEM_PATH, Missing, module, output, program
from .results import ARENITE, Goal, Result
from .server import CORES
from .setting import Setting
from .turns import take_turns, timed

PLAIN = "A plain HTTP server"
EXAMPLE = REPOSITORY / "examples/humaneval/evaluate.py"
SDKS = {"E2B": "e2b", "Databricks": "databricks", "Concave": "concave"}


def drain(pieces: Iterable[bytes], least: int, ending: bytes = b"") -> None:
    size = 0
    last: collections.deque[bytes] = collections.deque(maxlen=2)
    for piece in pieces:
        size += len(piece)
        last.append(piece)
    if size < least or ending not in b"".join(last):
        raise SystemExit(f"a transfer of {least} bytes failed after {size}")


def transfer(setting: Setting) -> list[Result]:
    """streamed output, an upload and a download, beside a plain HTTP server"""
    # Rates count the file's bytes. Arenite streams them as base64 in JSON, which the client does not decode
    # while it is timed.
    mebibytes = setting.size(128, 4)
    data = random.Random(0).randbytes(BLOCK) * mebibytes
    folder = setting.scratch / "plain"
    folder.mkdir()
    (folder / "data").write_bytes(data)
    with contextlib.ExitStack() as undo:
        serve = [sys.executable, str(Path(__file__).with_name("plain_server.py"))]
        process = undo.enter_context(subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE))
        undo.callback(process.kill)
        assert process.stdout
        plain = undo.enter_context(contextlib.closing(Connection(int(process.stdout.readline()))))
        client = undo.enter_context(undo.enter_context(setting.server()).connect())
        name = client.create()
        stored, cat = content_route(name, "data"), ["/bin/cat", f"{HOME}/data"]
        client.call("PUT", stored, data)

        client.begin_stream(name, cat)
        events = [json.loads(line) for line in client.answer(SUCCESS).splitlines()]
        streamed = b"".join(base64.b64decode(one["output"]["data"]) for one in events if "output" in one)
        if not streamed == client.call("GET", stored) == data:
            raise SystemExit("the bytes that came back are not those that were sent")
        del events, streamed

        def stream() -> None:
            client.begin_stream(name, cat)
            drain(client.pieces(), len(data) * 4 // 3, SUCCESS)

        def fetch(connection: Connection, method: str, route: str) -> None:
            connection.send(method, route)
            drain(connection.pieces(), len(data))

        # An upload is always of a new file: ext4 writes one out early if it replaces another.
        works = {
            "Streamed output": (timed(stream), timed(lambda: fetch(plain, "POST", "/data"))),
            "An upload": (
                timed(
                    lambda: client.call("PUT", content_route(name, "new"), data),
                    lambda: client.run(name, ["/bin/rm", f"{HOME}/new"]),
                ),
                timed(lambda: plain.call("PUT", "/new", data), (folder / "new").unlink),
            ),
            "A download": (
                timed(lambda: fetch(client, "GET", stored)),
                timed(lambda: fetch(plain, "GET", "/data")),
            ),
        }
        results = []
        for work, (ours, theirs) in works.items():
            times = take_turns({ARENITE: ours, PLAIN: theirs}, setting.size(10, 1))
            rates = {who: [mebibytes * 1000 / took for took in times[who]] for who in times}
            results.append(Result(f"{work} of {mebibytes} MiB", "MiB/s", rates, [Goal(PLAIN, 0.5)], True))
    return results


def c_project(files: int) -> dict[str, bytes]:
    """Many small files, so that starting the compiler and reading headers count, as in a real build."""
    includes = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string", "unistd"))
    body = 'int sum = 0; for (size_t i = 0; i < strlen(s); i++) sum += s[i] * {0}; return printf("%d", sum);'
    sources = {"main.c": "int main(void) { return 0; }\n"}
    for file in range(files):
        functions = (f"int f{file}_{n}(const char *s) {{ {body.format(n)} }}\n" for n in range(10))
        sources[f"part{file}.c"] = includes + "".join(functions)
    sources["Makefile"] = "CFLAGS = -O2\nmain: $(patsubst %.c,%.o,$(wildcard *.c))\n"
    return {name: source.encode() for name, source in sources.items()}


def inside(setting: Setting) -> list[Result]:
    """a Python loop, `git clone` and a C build, beside the same on the host"""
    # Both sides run one script with the same programs and variables, in a folder on the same disk.
    # Arenite's time includes the request. The clone is of this repository, from a bundle.
    git, *_ = [program(name, SYSTEM_PATH) for name in ("git", "python3", "make", "cc")]
    if not (REPOSITORY / ".git").exists():
        raise Missing("needs a git checkout")
    folder, sources = setting.scratch / "inside", setting.size(24, 2)
    folder.mkdir()
    output(git, "-C", REPOSITORY, "bundle", "create", "--quiet", folder / "bundle", "HEAD")
    for file, content in c_project(sources).items():
        (folder / file).write_bytes(content)
    loop = f"python3 -I -c 'sum(n * n % 7 for n in range({setting.size(5_000_000, 100_000)}))'"
    works = [
        # On a shared machine one such time can be twice the next, so it takes many to see 3%.
        ("A CPU-bound Python loop", loop, "true", 150, 1.03),
        ("`git clone`", "git clone --quiet bundle clone", "rm -rf clone", 10, 1.2),
        (f"A C build of {sources + 1} files", f"make -s -j{min(CORES, 4)}", "rm main *.o", 7, 1.2),
    ]

    def shell(home: str | Path, script: str) -> list[str]:
        clean = ["/usr/bin/env", "-i", "-C", str(home), f"PATH={SYSTEM_PATH}", f"HOME={home}"]
        return [*clean, "/bin/sh", "-c", script]

    results = []
    with setting.server() as server, server.connect() as client:
        name = client.create()
        for path in folder.iterdir():
            client.call("PUT", content_route(name, path.name), path.read_bytes())
        for work, script, undo, rounds, bound in works:
            turns = {
                ARENITE: timed(
                    *(functools.partial(client.run, name, shell(HOME, s)) for s in (script, undo))
                ),
                BARE: timed(spawner(shell(folder, script)), spawner(shell(folder, undo))),
            }
            results.append(
                Result(work, "ms", take_turns(turns, setting.size(rounds, 1)), [Goal(BARE, bound)])
            )
    shutil.rmtree(folder)
    return results


def humaneval(setting: Setting) -> list[Result]:
    """examples/humaneval through each SDK, beside `docker run` and no sandbox"""
    # An SDK's time is that of the example's whole process, with its imports. The peers are started from
    # here, as `python3 -c PROGRAM`, so they pay for no client but Docker's own. All use the same Python.
    for needed in ("human_eval", *SDKS.values()):
        module(needed)
    python, count = program("python3", SYSTEM_PATH), setting.size(164, 2)
    programs = [code for _, code in runpy.run_path(str(EXAMPLE))["programs"](None)[:count]]

    def all_with(prefix: list[str]) -> Callable[[], object]:
        def run() -> None:
            with ThreadPoolExecutor(CORES) as pool:
                list(pool.map(lambda code: output(*prefix, code), programs))

        return run

    with setting.server() as server:
        example = [sys.executable, str(EXAMPLE), f"--limit={count}", f"--jobs={CORES}"]
        environment = os.environ | server.variables
        run = functools.partial(subprocess.run, env=environment, check=True, stdout=subprocess.DEVNULL)
        sdks = {
            f"{ARENITE}, {name} SDK": timed(functools.partial(run, [*example, f"--sdk={sdk}"]))
            for name, sdk in SDKS.items()
        }
        commands = setting.peers.commands([BARE, DOCKER], [python, "-c"])
        turns = sdks | {name: timed(all_with(prefix)) for name, prefix in commands.items()}
        times = take_turns(turns, 1, warm_up=0)
    work = f"HumanEval's {count} problems, {CORES} at a time"
    return [Result(work, "s", {name: [times[name][0] / 1000] for name in (sdk, *commands)}) for sdk in sdks]
