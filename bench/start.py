#!/usr/bin/env python3
"""Times a whole `arenite run -- /bin/true`, clean-up included, beside bubblewrap and a bare process."""

import argparse
import shutil

from harness import interleave, release_binary, report, spawner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    rounds = parser.parse_args().rounds
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise SystemExit("this needs bwrap, from the package bubblewrap")
    bare_root = [bwrap, "--unshare-all", "--ro-bind", "/", "/"]
    contenders = {
        "arenite run": [release_binary(), "run", "--backend", "native", "--", "/bin/true"],
        "bwrap with its own /proc and /dev": [*bare_root, "--proc", "/proc", "--dev", "/dev", "/bin/true"],
        "bwrap with the host's /proc and /dev": [*bare_root, "/bin/true"],
        "no sandbox": ["/bin/true"],
    }
    report(interleave({name: spawner(argv) for name, argv in contenders.items()}, rounds), "arenite run")


if __name__ == "__main__":
    main()
