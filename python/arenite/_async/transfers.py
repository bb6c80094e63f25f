"""Writes a download to a file of this machine."""

import functools
from typing import IO

from .._local_files import CHUNK, writing_to
from .._text import warn
from ..options import StrPath
from . import runtime
from .connection import AsyncResponse, check_size


async def save(
    response: AsyncResponse, destination: StrPath | IO[bytes], most: int | None = None, mode: int = 0o666
) -> None:
    """A file that is named is written whole or not at all."""
    size, batch = 0, bytearray()
    with response, writing_to(destination, mode) as file:
        for warning in response.header_values("arenite-warning"):
            warn(warning)
        for stated in response.header_values("content-length"):
            check_size(int(stated), most)
        while (chunk := await response.next_chunk()) is not None:
            size += len(chunk)
            check_size(size, most)
            batch += chunk
            if len(batch) >= CHUNK:
                await runtime.off_loop(functools.partial(file.write, batch))
                batch = bytearray()
        file.write(batch)
        file.flush()
