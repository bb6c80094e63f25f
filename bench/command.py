#!/usr/bin/env python3
"""Times a synchronous `/bin/true` in a running sandbox, over a kept-alive connection, beside a bare spawn."""

import argparse
import os
import socket
import sys
from urllib.parse import urlsplit

from harness import interleave, poster, release_binary, report, spawner

INSIDE = "--under-server"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2000)
    parser.add_argument(INSIDE, action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.under_server:
        arenite = release_binary()
        os.execv(arenite, [arenite, "serve", "--backend", "native", "--", sys.executable, *sys.argv, INSIDE])
    with socket.create_connection(("127.0.0.1", urlsplit(os.environ["ARENITE_URL"]).port)) as connection:
        poster(connection, "/api/2.0/sandboxes?sandbox_id=bench", {}, b"RUNNING")()
        route = "/api/2.0/sandbox-exec/sandboxes/bench/exec-sync"
        contenders = {
            "exec-sync": poster(connection, route, {"cmd": "/bin/true"}, b'"exit_code":0'),
            "bare spawn": spawner(["/bin/true"]),
        }
        report(interleave(contenders, options.rounds), "exec-sync")


if __name__ == "__main__":
    main()
