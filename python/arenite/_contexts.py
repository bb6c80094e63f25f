"""Packs what a build is given. The `arenite` program does that, so `.dockerignore` means the same to both."""

import os
import tempfile
from typing import IO

from . import _binary
from .errors import InvalidRequestError
from .options import StrPath


def pack(folder: StrPath | None, file: StrPath | None, text: str | None) -> IO[bytes]:
    """Returns an open, unnamed file. Without `folder`, the build has no files to copy."""
    if text is not None and file is not None:
        raise InvalidRequestError("give a Dockerfile's file or its text, not both")
    if folder is None and text is None and file is None:
        raise InvalidRequestError("give a folder that has a Dockerfile, or a Dockerfile's text")
    # In many a /tmp it would take memory.
    archive = tempfile.TemporaryFile(dir=_disk_folder())  # noqa: SIM115
    try:
        with tempfile.TemporaryDirectory() as empty, tempfile.NamedTemporaryFile() as written:
            if text is not None:
                written.write(text.encode())
                written.flush()
                file = written.name
            choice = [] if file is None else ["--file", os.path.abspath(file)]
            context = empty if folder is None else os.path.abspath(folder)
            _binary.run("image", "build", "--pack", *choice, context, stdout=archive)
        archive.seek(0)
    except BaseException:
        archive.close()
        raise
    return archive


def _disk_folder() -> str | None:
    return "/var/tmp" if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK) else None
