#!/usr/bin/env python3
"""Builds the tests' Dockerfiles, or random ones, with Arenite and a recent BuildKit, and compares them.

Run it as root with the tests' Python, after `cargo build`. It needs `runc`, and a folder with `buildkitd` and
`buildctl`. The recorded results are those of BuildKit 0.35.1.
"""

import argparse
import contextlib
import json
import os
import random
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import Host, variant, wait_for
from harness.builders import FAILED, RECORD, Case, Outcome, base_image, build_with_arenite, outcome_of_saved
from harness.dockerfile_cases import CLASSIC, RECENT
from harness.images import store
from harness.namespace import Namespace

# BuildKit names a cgroup at the top. With none, runc makes one beneath its own.
RUNC = """#!/bin/sh
for word; do
    [ -f "$word/config.json" ] && sed -i 's|"cgroupsPath":"[^"]*"|"cgroupsPath":""|' "$word/config.json"
done
exec runc "$@"
"""


class BuildKit:
    def __init__(self, programs: Path, host: Host):
        self.programs, self.host, self.folder = programs, host, host.folder()
        self.address = f"unix://{self.folder}/socket"
        self.layout = host.tree(base_image().layout())

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """In mount and network namespaces of its own."""
        runc = self.host.file("runc", RUNC)
        runc.chmod(0o755)
        daemon = [f"{self.programs}/buildkitd", f"--root={self.folder}/root", f"--addr={self.address}"]
        daemon += ["--containerd-worker=false", "--oci-worker-net=host", f"--oci-worker-binary={runc}"]
        script = f"mount -n -t tmpfs tmpfs /run && exec {shlex.join(daemon)}"
        with (self.folder / "log").open("w") as log:
            process = subprocess.Popen(["unshare", "--mount", "--net", "sh", "-c", script], stderr=log)
        try:
            wait_for((self.folder / "socket").exists, "buildkitd")
            yield
        finally:
            process.terminate()
            process.wait()

    def build(self, case: Case) -> tuple[Outcome, str]:
        context = case.write_context(self.host)
        options = [f"context:base=oci-layout://base@{base_image().manifest.digest}"]
        options += [f"build-arg:{name}={value}" for name, value in case.arguments.items()]
        options += [f"target={case.target}"] if case.target else []
        words = [f"{self.programs}/buildctl", f"--addr={self.address}", "build", "--frontend=dockerfile.v0"]
        words += [
            f"--local=context={context}",
            f"--local=dockerfile={context}",
            f"--oci-layout=base={self.layout}",
        ]
        words += ["--output=type=docker,name=case", *(f"--opt={option}" for option in options)]
        words += [option for option in case.options(self.host) if option.startswith("--secret")]
        env = {**os.environ, "HOME": str(self.folder)}
        done = subprocess.run(words, capture_output=True, env=env, timeout=120, check=False)
        return FAILED if done.returncode else outcome_of_saved(done.stdout), done.stderr.decode()


def random_case(rng: random.Random) -> Case:
    """Tries patterns in an ignore file, in COPY and in variables."""

    def pattern() -> str:
        names = ["*", "**", "dir", "dir", "sub", "*.txt", "**.txt", "?.*", "f.txt", "*.key"]
        names += ["[a-e]*", "[^a]*", "d**", ".env", "e"]
        return "/".join(rng.choices(names, k=rng.choice([1, 1, 2, 2, 3])))

    def rules() -> list[str]:
        return [rng.choice(["", "", "!"]) + pattern() for _ in range(rng.randint(1, 5))]

    def word() -> str:
        operator = rng.choice([":-", "-", ":+", "+", "#", "##", "%", "%%", "/", "//"])
        operand = "".join(
            rng.choices(["a", "b", ".", "*", "?", "$A", '"a b"', "'*'", "\\*"], k=rng.randint(1, 3))
        )
        return f"${{{rng.choice('AEPPPN')}{operator}{operand}{'/x' if '/' in operator else ''}}}"

    kind = rng.choice(["ignore", "ignore", "exclude", "parents", "words"])
    if kind == "ignore":
        return Case("COPY . /out", {".dockerignore": "\n".join(rules())})
    if kind == "exclude":
        return Case(f"COPY {' '.join(f'--exclude={rule}' for rule in rules())} . /out")
    if kind == "parents":
        return Case(f"COPY --parents {pattern()} /out/")
    return Case("ENV A=a E= P=ab.a*b.ba\n" + "\n".join(f'ENV V{n}="{word()}"' for n in range(10)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with buildkitd and buildctl")
    parser.add_argument("--random", type=int, metavar="COUNT", help="build so many random cases instead")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--record", action="store_true", help="write BuildKit's results for the tests")
    options = parser.parse_args()
    cases = RECENT if options.record else CLASSIC | RECENT
    if options.random:
        rng = random.Random(options.seed)
        cases = {f"random {number}": random_case(rng) for number in range(options.random)}
    results, differences = {}, 0
    with contextlib.closing(Namespace()) as network, Host(variant("native-root"), network) as host:
        store(host, "base", base_image())
        buildkit = BuildKit(options.programs.resolve(), host)
        with buildkit.running():
            for name, case in cases.items():
                (theirs, their_log), (ours, our_log) = buildkit.build(case), build_with_arenite(host, case)
                results[name] = theirs
                if ours != theirs or (not options.random and (theirs == FAILED) != case.fails):
                    differences += 1
                    print(f"--- {name}\n{case.text}\n{case.files.get('.dockerignore', '')!r}")
                    show("BuildKit", theirs, ours, their_log)
                    show("Arenite", ours, theirs, our_log)
    if options.record and not options.random:
        lines = [f" {json.dumps(name)}: {json.dumps(result)}" for name, result in results.items()]
        RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"{len(cases) - differences} of {len(cases)} cases are alike")
    sys.exit(differences > 0)


def show(builder: str, own: Outcome, other: Outcome, log: str) -> None:
    if own == FAILED:
        print(f"{builder} failed: {log.splitlines()[-1]}")
    elif other != FAILED:
        for part in ("added", "removed"):
            for line in sorted(set(own[part]) - set(other[part])):
                print(f"only {builder} {part}: {line}")
        for name, value in own["settings"].items():
            if other["settings"].get(name) != value:
                print(f"{builder}'s {name}: {value}")


if __name__ == "__main__":
    main()
