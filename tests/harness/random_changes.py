"""Random files, and random shell lines that change them."""

import random
import shlex
from pathlib import Path

NAMES = ["a", "b", "c.txt", "with space", " edge ", "é", 'q"uote', "back\\slash", "tab\t", "new\nline", "-n"]
NAMES += [":(top)x", "*", "caf\udce9", "dev", "null"]
LINES = [
    b"one",
    b"two",
    b"",
    b" ",
    b"-- a/x",
    b"++ b/x",
    b"@@ -1 +1 @@",
    b"\\ No newline",
    b"caf\xe9",
    b"$Id$",
    b"a\rb",
]


def random_files(chance: random.Random, count: int) -> dict[str, bytes]:
    files = {}
    for _ in range(count):
        folders = chance.choices(NAMES[:8], k=chance.randint(0, 3))
        files[str(Path(*folders, chance.choice(NAMES[8:])))] = random_content(chance)
    return files


def random_content(chance: random.Random) -> bytes:
    if chance.random() < 0.2:
        return b"\0" + chance.randbytes(chance.randrange(200))
    ends = chance.choice([[b"\n"], [b"\n"], [b"\r\n"], [b"\r\n", *[b"\n"] * 9]])
    # Git takes a file with a lone CR for binary.
    choice = LINES if chance.random() < 0.2 else LINES[:-1]
    lines = [line + chance.choice(ends) for line in chance.choices(choice, k=chance.choice([0, 1, 3, 30]))]
    return b"".join(lines) + chance.choice([b"", b"last"])


def random_step(chance: random.Random, model: Path) -> str:
    """A shell line that suits the folder as it is."""
    entries = sorted(path for path in model.rglob("*") if ".git" not in path.parts)
    real = [path for path in entries if not path.is_symlink()]
    folders, files = [path for path in real if path.is_dir()], [path for path in real if path.is_file()]
    new = chance.choice([model, *folders]) / chance.choice(NAMES)
    file, folder, entry = (chance.choice(paths or [None]) for paths in (files, folders, entries))

    def word(path: Path) -> str:
        return shlex.quote(f"./{path.relative_to(model)}")

    octal = "".join(f"\\{byte:03o}" for byte in random_content(chance))
    clear, write = f"rm -rf {word(new)}", f"printf '{octal}'"
    steps = [
        f"{clear}; {write} > {word(new)}",
        f"{clear}; mkdir {word(new)}; {write} > {word(new / 'a')}",
    ] * 2
    steps += [f"{clear}; ln -s {chance.choice(['nowhere', '/no/where'])} {word(new)}"]
    if file:
        steps += [f"{write} > {word(file)}", f"{write} >> {word(file)}", f"touch {word(file)}"]
        steps += [f"chmod {chance.choice(['755', '644'])} {word(file)}", f"sed -i '2d;20s/^/x/' {word(file)}"]
    if folder:
        steps += [f"rm -r {word(folder)}; mkdir {word(folder)}; {write} > {word(folder / 'a')}"]
        steps += [f"mv {word(folder)} aside; mv aside {word(folder)}"]
    for moved in filter(None, [entry, folder, folder]):
        if not (new.is_relative_to(moved) or moved.is_relative_to(new)):
            steps += [f"{clear}; mv {word(moved)} {word(new)}"]
    return chance.choice(steps + ([f"rm -r {word(entry)}"] if entry else []))
