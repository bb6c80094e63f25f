"""What every row is given."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from .peers import Peers
from .server import Server, serving


@dataclass(frozen=True)
class Setting:
    arenite: str
    scratch: Path
    peers: Peers
    is_quick: bool

    def size(self, full: int, quick: int) -> int:
        return quick if self.is_quick else full

    def server(self, *options: str) -> contextlib.AbstractContextManager[Server]:
        """A new one, so that no row inherits another's records or memory."""
        return serving(self.arenite, self.scratch, options)
