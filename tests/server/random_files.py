"""Runs inside a sandbox: changes folders at random, and describes them.

change SEED STEPS FOLDER...    makes so many changes in each; no hard links if SEED begins with `rough`
churn SEED FOLDER              changes it without end, and counts the changes in FOLDER.count
replay SEED FOLDER             says whether it is as after that many changes, or one more
describe exact|rough FOLDER...
"""

import contextlib
import hashlib
import itertools
import mmap
import os
import random
import shutil
import stat
import struct
import sys
from collections.abc import Iterator

# With so few names, one is often used again for something else.
NAMES = "abcde"
OWNER, GROUP, MASK, OTHERS, NO_ID = 0x01, 0x04, 0x10, 0x20, 0xFFFFFFFF
ACL = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHI", tag, 7, NO_ID) for tag in (OWNER, GROUP, MASK, OTHERS)
)
WEIGHTS = {
    **{"mkdir": 8, "create": 10, "write": 8, "store": 3, "rename": 6, "link": 4, "unlink": 3, "rmdir": 1},
    **dict.fromkeys(["symlink", "mkfifo", "truncate", "chmod", "chown", "utime", "xattr", "acl", "clear"], 1),
}


def walk(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    for name in sorted(os.listdir(folder)):
        found = os.lstat(path := f"{folder}/{name}")
        yield path, found
        if stat.S_ISDIR(found.st_mode):
            yield from walk(path)


def store(path: str, data: bytes) -> None:
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = data[0]


def write(path: str, data: bytes, offset: int) -> None:
    with open(path, "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), data, offset)


def replace_folder(path: str) -> None:
    shutil.rmtree(path)
    os.mkdir(path)


def change(chance: random.Random, top: str, in_one_call: bool) -> None:
    entries = list(walk(top))
    folders = [top, *(path for path, found in entries if stat.S_ISDIR(found.st_mode))]
    files = [path for path, found in entries if stat.S_ISREG(found.st_mode)]
    folder, file = chance.choice(folders), chance.choice(files or [f"{top}/none"])
    old = chance.choice([path for path, _ in entries] or [file])
    new, either = f"{chance.choice(folders)}/{chance.choice(NAMES)}", chance.choice([file, folder])
    data, number = chance.randbytes(chance.choice([1, 100, 3000])), chance.choice([0, 0, 7, 100_000])
    [action] = chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
    if action == "clear" and (in_one_call or folder == top):
        return
    with contextlib.suppress(OSError, ValueError):
        {
            "mkdir": lambda: os.mkdir(new),
            "create": lambda: open(new, "x").close(),
            "write": lambda: write(file, data, number),
            "store": lambda: store(file, data),
            "rename": lambda: os.rename(old, new),
            "link": lambda: os.link(file, new),
            "unlink": lambda: os.unlink(old),
            "rmdir": lambda: os.rmdir(old),
            "symlink": lambda: os.symlink(f"to-{number}", new),
            "mkfifo": lambda: os.mkfifo(new),
            "truncate": lambda: os.truncate(file, number),
            "chmod": lambda: os.chmod(either, chance.choice([0o700, 0o755, 0o2775])),
            "chown": lambda: os.chown(either, number % 1000, number % 1000),
            "utime": lambda: os.utime(either, ns=(number, number)),
            "xattr": lambda: (
                os.setxattr(either, "user.a", data[:50]) if number else os.removexattr(either, "user.a")
            ),
            "acl": lambda: os.setxattr(folder, "system.posix_acl_default", ACL),
            "clear": lambda: replace_folder(folder) if number else shutil.rmtree(folder),
        }[action]()


def describe(top: str, is_exact: bool, with_times: bool) -> list[str]:
    """What is not exact leaves out what gVisor keeps to itself."""
    lines = []
    for path, found in [(top, os.lstat(top)), *walk(top)]:
        name = path.removeprefix(top)
        facts: list[object] = [name, oct(found.st_mode), found.st_uid, found.st_gid]
        if stat.S_ISREG(found.st_mode):
            with open(path, "rb") as file:
                facts.append(hashlib.md5(file.read()).hexdigest())
            facts.append(found.st_nlink if is_exact else "")
        elif stat.S_ISLNK(found.st_mode):
            facts.append(os.readlink(path))
        elif stat.S_ISFIFO(found.st_mode) and not is_exact:
            continue
        if is_exact and not stat.S_ISLNK(found.st_mode):
            facts.append({key: os.getxattr(path, key) for key in sorted(os.listxattr(path))})
        if is_exact and with_times:
            facts.append(found.st_mtime_ns)
        lines.append(" ".join(map(str, facts)))
    return lines


def main(verb: str, setting: str, *rest: str) -> None:
    chance = random.Random(setting)
    if verb == "describe":
        for top in rest:
            print(top, *describe(top, setting == "exact", with_times=True), sep="\n")
    elif verb == "change":
        if setting.startswith("rough"):
            # gVisor caches the owner and the mode for each name of a file.
            WEIGHTS["link"] = 0
        for top in rest[1:]:
            os.makedirs(top, exist_ok=True)
            for _ in range(int(rest[0])):
                change(chance, top, in_one_call=False)
    elif verb == "churn":
        os.mkdir(rest[0])
        counter = os.open(f"{rest[0]}.count", os.O_WRONLY | os.O_CREAT)
        for count in itertools.count():
            os.pwrite(counter, b"%9d" % count, 0)
            change(chance, rest[0], in_one_call=True)
    elif verb == "replay":
        os.mkdir(again := f"{rest[0]}.again")
        with open(f"{rest[0]}.count") as file:
            count = int(file.read())
        states = []
        for steps in (count, 1):
            for _ in range(steps):
                change(chance, again, in_one_call=True)
            states.append(describe(again, is_exact=True, with_times=False))
        found = describe(rest[0], is_exact=True, with_times=False)
        print("same" if found in states else sorted(set(found) ^ set(states[0])))


if __name__ == "__main__":
    main(*sys.argv[1:])
