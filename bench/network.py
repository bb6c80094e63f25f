#!/usr/bin/env python3
"""Measures a download into a sandbox beside slirp4netns, and what a network costs a sandbox that never
uses it. All of it happens in network namespaces of its own, so no traffic leaves. Needs root."""

import argparse
import contextlib
import ctypes
import http.client
import json
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from urllib.parse import urlsplit

from harness import interleave, release_binary, report, settled_memory, spawner

IN_NAMESPACE, UNDER_SERVER = "--in-namespace", "--under-server"
PARTS = ["download", "start", "memory"]
CLONE_NEWNET = 0x4000_0000
MACHINE, SENDER, PORT = "203.0.113.1", "203.0.113.9", 9000
CHUNK = 4 << 20

# It times itself, so that no contender pays for its start.
RECEIVER = f"""
import socket, sys, time
buffer, count, started = bytearray(1 << 20), 0, time.perf_counter()
with socket.create_connection(("{SENDER}", {PORT})) as connection:
    while got := connection.recv_into(buffer):
        count += got
print(count, time.perf_counter() - started)
"""


def ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)


def start_sender(size: int) -> None:
    """In a namespace of its own, since Arenite refuses the machine's own addresses."""
    ready = threading.Event()

    def send() -> None:
        if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
            return
        ip(
            f"link add name wire type veth peer name wire netns {os.getpid()}",
            f"address add {SENDER}/24 dev wire",
            "link set wire mtu 65520 up",
        )
        with socket.create_server((SENDER, PORT)) as listener, tempfile.TemporaryFile() as source:
            source.write(os.urandom(CHUNK))
            source.flush()
            ready.set()
            while True:
                with listener.accept()[0] as connection:
                    for _ in range(size // CHUNK):
                        connection.sendfile(source, 0, CHUNK)

    threading.Thread(target=send, daemon=True).start()
    if not ready.wait(10):
        raise SystemExit("the sender did not start")
    ip(f"address add {MACHINE}/24 dev wire", "link set wire mtu 65520 up")


@contextlib.contextmanager
def behind_slirp() -> Iterator[list[str]]:
    """Gives the words that run a program in a namespace that slirp4netns serves."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        ["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=pipe, stdout=pipe
    ) as holder:
        assert holder.stdout
        holder.stdout.readline()
        ready, tell = os.pipe()
        words = ["slirp4netns", "--configure", "--mtu=65520", f"--ready-fd={tell}", str(holder.pid), "tap0"]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(words, pass_fds=[tell], stdout=quiet, stderr=quiet) as slirp:
            os.close(tell)
            try:
                if not os.read(ready, 1):
                    raise SystemExit("slirp4netns did not start")
                yield ["nsenter", "--net", f"--target={holder.pid}"]
            finally:
                slirp.terminate()


def download(arenite: str, size: int, rounds: int) -> None:
    if shutil.which("slirp4netns") is None:
        raise SystemExit("this needs slirp4netns")
    start_sender(size)
    with behind_slirp() as slirp:
        contenders = {
            "arenite run": [arenite, "run", "--backend", "native", "--net", "public", "--"],
            "slirp4netns, MTU 65520": slirp,
            "no sandbox": [],
        }
        speeds: dict[str, list[float]] = {name: [] for name in contenders}
        shuffler = random.Random(0)
        for _ in range(rounds):
            for name in shuffler.sample(list(contenders), len(contenders)):
                argv = [*contenders[name], "/usr/bin/python3", "-c", RECEIVER]
                count, seconds = subprocess.check_output(argv, stdin=subprocess.DEVNULL).split()
                if int(count) != size:
                    raise SystemExit(f"{name} received {int(count)} of {size} bytes")
                speeds[name].append(size / float(seconds) / (1 << 20))
    print(f"A download of {size >> 20} MiB, {rounds} rounds\n")
    print(
        "| Contender | p50 (MiB/s) | Range (MiB/s) | arenite run's speed as a multiple |\n|---|---|---|---|"
    )
    for name, samples in speeds.items():
        median, ours = statistics.median(samples), statistics.median(speeds["arenite run"])
        print(f"| {name} | {median:.0f} | {min(samples):.0f} to {max(samples):.0f} | {ours / median:.2f} |")
    print()


def start(arenite: str, rounds: int) -> None:
    run = [arenite, "run", "--backend", "native", "--net"]
    contenders = {f"--net {kind}": spawner([*run, kind, "--", "/bin/true"]) for kind in ("public", "none")}
    times = interleave(contenders, rounds)
    report(times, "--net public")
    cost = statistics.median(times["--net public"]) - statistics.median(times["--net none"])
    print(f"\nAn unused network adds {cost:.2f} ms to a run.\n")


def memory_under_server(count: int, kind: str) -> None:
    connection = http.client.HTTPConnection(urlsplit(os.environ["ARENITE_URL"]).netloc)
    headers = {"Authorization": f"Bearer {os.environ['ARENITE_TOKEN']}"}
    body = json.dumps({"network": {"public": kind == "public", "allow": [], "deny": []}})

    def create(how_many: int) -> int:
        connection.close()
        for _ in range(how_many):
            connection.request("POST", "/arenite/v1/sandboxes", body, headers)
            response = connection.getresponse()
            answer = response.read()
            if response.status != 200:
                raise SystemExit(answer.decode())
        return settled_memory()

    # The first few pay for what all share.
    before = create(10)
    print((create(count) - before) / count)


def memory(arenite: str, count: int, rounds: int) -> None:
    sizes: dict[str, list[float]] = {"public": [], "none": []}
    for round_number in range(rounds):
        for kind in sorted(sizes, reverse=round_number % 2 == 1):
            measure = [sys.executable, __file__, f"--sandboxes={count}", UNDER_SERVER, kind]
            printed = subprocess.check_output([arenite, "serve", "--backend", "native", "--", *measure])
            sizes[kind].append(float(printed))
    print(f"{count} idle sandboxes, {rounds} rounds\n")
    print("| Network | p50 (KiB a sandbox) | Range (KiB) |\n|---|---|---|")
    for kind, samples in sizes.items():
        print(f"| {kind} | {statistics.median(samples):.0f} | {min(samples):.0f} to {max(samples):.0f} |")
    cost = statistics.median(sizes["public"]) - statistics.median(sizes["none"])
    print(f"\nAn unused network adds {cost:.0f} KiB to a sandbox.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--download-mib", type=int, default=4096)
    parser.add_argument("--download-rounds", type=int, default=7)
    parser.add_argument("--start-rounds", type=int, default=500)
    parser.add_argument("--sandboxes", type=int, default=300)
    parser.add_argument("--memory-rounds", type=int, default=3)
    parser.add_argument(IN_NAMESPACE, metavar="ARENITE", help=argparse.SUPPRESS)
    parser.add_argument(UNDER_SERVER, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.under_server:
        return memory_under_server(options.sandboxes, options.under_server)
    if not (arenite := options.in_namespace):
        if os.geteuid() != 0:
            raise SystemExit("this needs root, to make network namespaces")
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv, IN_NAMESPACE, release_binary()])
    ip("link set lo up")
    parts = options.only or PARTS
    if "download" in parts:
        download(arenite, max(1, (options.download_mib << 20) // CHUNK) * CHUNK, options.download_rounds)
    if "start" in parts:
        start(arenite, options.start_rounds)
    if "memory" in parts:
        memory(arenite, options.sandboxes, options.memory_rounds)


if __name__ == "__main__":
    main()
