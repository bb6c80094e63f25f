"""A stand-in for /usr with nothing but busybox, to mount in a private namespace."""

import re
import shutil
import subprocess
from pathlib import Path

from .basics import need

APPLETS = ["sh", "cat", "ls", "sleep", "find"]


def libraries(program: str | Path) -> list[Path]:
    """All that the dynamic loader needs for `program`, the loader included."""
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    return [Path(path) for path in re.findall(r"(/\S+) \(0x", listing)]


def busybox_usr(folder: Path) -> Path:
    need(Path("/bin").is_symlink(), "a system with /bin and /lib in /usr")
    busybox = need("busybox")
    need(not libraries(busybox), "a static busybox")
    (folder / "bin").mkdir()
    shutil.copy(busybox, folder / "bin/busybox")
    for applet in APPLETS:
        (folder / "bin" / applet).symlink_to("busybox")
    return folder


def add(usr: Path, files: list[Path]) -> None:
    """Copies files of the real /usr, or of its aliases such as /lib, to the same places in `usr`."""
    for file in files:
        copy = usr / file.parent.resolve().relative_to("/usr") / file.name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
