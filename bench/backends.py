#!/usr/bin/env python3
"""Start time, a command's round trip and idle memory on each back end, beside Docker's own commands.
Needs root, runsc, the docker client, and an engine at DOCKER_HOST or the usual socket."""

import argparse
import os
import shutil
import socket
import statistics
import subprocess
import sys
from urllib.parse import urlsplit

from harness import interleave, poster, release_binary, settled_memory, spawner

BACKENDS = ["native", "gvisor", "docker", "process"]
UNDER_SERVER = "--under-server"
PEER = "`docker run --rm`, `docker exec`"


def output(*argv: str) -> str:
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()


def idle_kib(create: list[str], remove: list[str], count: int) -> float:
    before = settled_memory()
    names = [output(*create) for _ in range(count)]
    used = settled_memory() - before
    output(*remove, *names)
    return used / count


def measure(arenite: str, docker: str, options: argparse.Namespace) -> None:
    for backend in BACKENDS:
        output(arenite, "create", backend, "--backend", backend)
    # The same files as the docker back end's sandboxes have.
    ours = output(docker, "ps", "--quiet", "--latest", "--filter", "label=arenite.sandbox")
    like_ours = ["--network=none", "-v", "/usr:/usr:ro", output(docker, "inspect", "-f", "{{.Image}}", ours)]
    runs = {name: spawner([arenite, "run", "--backend", name, "--", "/bin/true"]) for name in BACKENDS}
    runs[PEER] = spawner([docker, "run", "--rm", *like_ours, "/bin/true"])
    starts = interleave(runs, options.start_rounds, warm_up=2)

    idle = [docker, "run", "--detach", "--rm", *like_ours, "sleep", "3600"]
    plain = output(*idle)
    try:
        with socket.create_connection(("127.0.0.1", urlsplit(os.environ["ARENITE_URL"]).port)) as connection:
            route = "/api/2.0/sandbox-exec/sandboxes/{}/exec-sync"
            commands = {
                name: poster(connection, route.format(name), {"cmd": "/bin/true"}, b'"exit_code":0')
                for name in BACKENDS
            }
            commands[PEER] = spawner([docker, "exec", plain, "/bin/true"])
            trips = interleave(commands, options.command_rounds)
    finally:
        output(docker, "rm", "--force", plain)

    count = options.sandboxes
    memory = {
        name: idle_kib([arenite, "create", "--backend", name], [arenite, "rm"], count) for name in BACKENDS
    }
    memory[PEER] = idle_kib(idle, [docker, "rm", "--force"], count)

    print(f"Linux {os.uname().release}, {os.cpu_count()} cores\n")
    print("| Back end | A run (ms) | Over Docker's | A command (ms) | Docker's over it | Idle (MiB) |")
    print("|---|---|---|---|---|---|")
    for name in runs:
        start, trip = statistics.median(starts[name]), statistics.median(trips[name])
        slower, faster = start / statistics.median(starts[PEER]), statistics.median(trips[PEER]) / trip
        cells = f"{start:.0f} | {slower:.2f} | {trip:.1f} | {faster:.1f} | {memory[name] / 1024:.1f}"
        print(f"| {name} | {cells} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start-rounds", type=int, default=40)
    parser.add_argument("--command-rounds", type=int, default=200)
    parser.add_argument("--sandboxes", type=int, default=30)
    parser.add_argument(UNDER_SERVER, metavar="ARENITE", help=argparse.SUPPRESS)
    options = parser.parse_args()
    docker = shutil.which("docker")
    if docker is None:
        raise SystemExit("this needs the docker client")
    if not options.under_server:
        arenite = release_binary()
        serve = [arenite, "serve", "--backend", "native", "--min-backend", "process", "--"]
        os.execv(arenite, [*serve, sys.executable, *sys.argv, UNDER_SERVER, arenite])
    measure(options.under_server, docker, options)


if __name__ == "__main__":
    main()
