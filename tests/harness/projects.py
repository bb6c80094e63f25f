"""Git repositories to work in, and a way to compare folders as git would."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from .basics import Word, need
from .host import Host

IDENTITY = ["-c", "user.name=Test", "-c", "user.email=test@example.test"]
GIT = " ".join(["git", *IDENTITY])


def git(host: Host, folder: Path, *words: Word) -> str:
    done = host.outside([need("git"), *IDENTITY, "-c", "protocol.file.allow=always", *words], cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout


def shell(host: Host, folder: Path, script: str) -> str:
    """Runs in no sandbox."""
    done = host.outside(["sh", "-ec", script], cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout


def repository(host: Host, files: Mapping[str, str | bytes]) -> Path:
    """With one commit, of all that git does not ignore."""
    need("git")
    folder = host.tree(files)
    shell(host, folder, f"git init -q -b main; git add -A; {GIT} commit -qm first")
    return folder


def inside(host: Host, project: Path, script: str, *options: Word) -> str:
    return host.output("--project", project, *options, "--", "sh", "-ec", script)


def patch_of(host: Host, project: Path, script: str, *options: Word) -> Path:
    patch = host.folder() / "fix.patch"
    inside(host, project, script, "--diff", patch, *options)
    return patch


def names_in(host: Host, patch: Path) -> set[str]:
    rows = git(host, patch.parent, "apply", "--numstat", "-z", patch).split("\0")[:-1]
    return {row.split("\t", 2)[2] for row in rows}


def assert_reproduced(host: Host, project: Path, script: str) -> None:
    """The patch does to the project what the script does to a copy of it."""
    model, before = host.folder() / "model", fingerprint(project)
    shell(host, model.parent, f"cp -a {project} model")
    shell(host, model, script)
    patch = patch_of(host, project, script)
    assert fingerprint(project) == before
    git(host, project, "apply", "--allow-empty", patch)
    assert contents(project) == contents(model), script


def contents(folder: Path) -> dict[str, tuple[str, bytes]]:
    """What git can hold of a folder: the kind and the content of each file and link."""
    found = {}
    for path in folder.rglob("*"):
        name, mode = path.relative_to(folder), path.lstat().st_mode
        if stat.S_ISLNK(mode) and ".git" not in name.parts:
            found[str(name)] = ("link", os.fsencode(os.readlink(path)))
        elif stat.S_ISREG(mode) and ".git" not in name.parts:
            found[str(name)] = ("program" if mode & stat.S_IXUSR else "file", path.read_bytes())
    return found


def fingerprint(folder: Path) -> dict[Path, tuple[int, ...]]:
    """Differs after any write, also to `.git`."""
    found = {path: path.lstat() for path in [folder, *folder.rglob("*")]}
    return {
        path: (it.st_ino, it.st_mode, it.st_uid, it.st_size, it.st_ctime_ns) for path, it in found.items()
    }
