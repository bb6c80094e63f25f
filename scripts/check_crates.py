#!/usr/bin/env python3
"""Checks which crates may import which, that each dependency is used, and the licences of all."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent

BELOW_SANDBOX = {"isolation", "image", "egress", "common", "protocol", "sys"}
IMPORTS = {
    "arenite": {
        "server",
        "compose",
        "api",
        "node",
        "builder",
        "project",
        "secrets",
        "catalog",
        "sandbox",
        "common",
        "sys",
        "upkeep",
    },
    "server": {"upkeep", "api", "compose", "node", "builder", "catalog", "sandbox", "common"},
    "compose": {"api", "common"},
    "api": set(),
    "upkeep": {"builder", "project", "catalog", "sandbox", *BELOW_SANDBOX},
    "node": {"upkeep", "secrets", "builder", "project", "catalog", "sandbox", *BELOW_SANDBOX},
    "builder": {"catalog", "sandbox", *BELOW_SANDBOX},
    "project": {"sandbox", *BELOW_SANDBOX},
    "secrets": {"catalog", "egress", "tls", "common"},
    "catalog": {"isolation", "image", "egress", "common"},
    "sandbox": {"tls", *BELOW_SANDBOX},
    "isolation": {"image", "common", "protocol", "sys"},
    "egress": {"tls", "common", "sys"},
    "image": {"tls", "common", "sys"},
    "tls": {"common"},
    "common": set(),
    "agent": {"memory", "protocol", "sys"},
    "memory": {"protocol", "sys"},
    "protocol": set(),
    "sys": set(),
    "typescript": set(),
}

# What only one crate may know of: SQL, serving HTTP, metrics, and the vendors' protocols.
ONLY_IN = {
    "rusqlite": "catalog",
    "axum": "server",
    "connectrpc": "server",
    "prometheus-client": "server",
    "rmcp": "server",
}

# All of these let a binary be passed on under Apache-2.0, with their notices.
LICENCES = {
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "bzip2-1.0.6",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Zlib",
}

# Named only by code that a build script writes.
GENERATED = {"server": {"buffa"}}

Package = dict[str, Any]


def short(name: str) -> str:
    return name.removeprefix("arenite-")


def wrong_imports(crate: Package) -> Iterator[str]:
    name = short(crate["name"])
    for dependency in crate["dependencies"]:
        other = short(dependency["name"])
        is_ours = "path" in dependency
        if (is_ours and other not in IMPORTS[name]) or ONLY_IN.get(other, name) != name:
            yield f"{name} must not depend on {other}"


def unused(crate: Package) -> Iterator[str]:
    folder, name = Path(crate["manifest_path"]).parent, short(crate["name"])
    places = ["src/**/*.rs", "examples/*.rs", "tests/*.rs", "build.rs"]
    sources = [path for place in places for path in folder.glob(place)]
    text = "".join(path.read_text() for path in sources)
    for dependency in crate["dependencies"]:
        word = (dependency["rename"] or dependency["name"]).replace("-", "_")
        if word not in GENERATED.get(name, ()) and not re.search(rf"\b{word}(::| as )", text):
            yield f"{name} does not use {dependency['name']}"


def is_allowed(expression: str) -> bool:
    """For an SPDX expression, or the older form with slashes."""
    while inner := re.search(r"\(([^()]*)\)", expression):
        expression = expression.replace(inner[0], "MIT" if is_allowed(inner[1]) else "none")
    choices = re.split(r" OR |/", expression)
    return any(all(part.strip() in LICENCES for part in choice.split(" AND ")) for choice in choices)


def faults_of(workspace: Path) -> list[str]:
    question = ["cargo", "metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"]
    metadata = json.loads(subprocess.check_output(question, cwd=workspace))
    packages: list[Package] = metadata["packages"]
    ours = [package for package in packages if package["id"] in metadata["workspace_members"]]
    faults = [fault for crate in ours for check in (wrong_imports, unused) for fault in check(crate)]
    for package in packages:
        if not is_allowed(package["license"] or ""):
            faults.append(f"{package['name']} is under {package['license']}, which is not on the list")
    return faults


def main() -> None:
    sys.exit("\n".join(faults_of(ROOT) + faults_of(ROOT / "crates/typescript")) or 0)


if __name__ == "__main__":
    main()
