# Made by scripts/make_sync.py from _async/client.py, which is the one to edit.
"""All that a server has."""

from __future__ import annotations

import os
from typing import IO

from .._units import Duration, Size, to_bytes, write_duration
from ..options import Names, StrPath, as_list, present
from ..types import DiskReport, PrunedItem
from .events import Events
from .groups import Groups
from .images import Builds, Images, Snapshots
from .sandbox import Sandboxes
from .secrets import Secrets
from .transfers import save
from .transport import Transport
from .volumes import Volumes
from .workspaces import Tokens, Workspaces


class Client:
    """By default it uses the server that `Sandbox.create` does. It connects at its first call.

    `ca_file` has the authorities for TLS, in place of the system's. For `retry_for` seconds, a call waits for
    a server that is restarting or busy."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: StrPath | None = None,
        retry_for: float = 30,
    ) -> None:
        # The variables' token is for their server alone.
        if url is None or url == os.environ.get("ARENITE_URL"):
            url, token = os.environ.get("ARENITE_URL"), token or os.environ.get("ARENITE_TOKEN")
        self._transport = transport = Transport(url, token, ca_file, retry_for)
        self.sandboxes = Sandboxes(transport)
        self.images = Images(transport)
        self.builds = Builds(transport)
        self.snapshots = Snapshots(transport)
        self.groups = Groups(transport)
        self.volumes = Volumes(transport)
        self.secrets = Secrets(transport)
        self.events = Events(transport)
        self.workspaces = Workspaces(transport)
        self.tokens = Tokens(transport)

    def disk_usage(self) -> DiskReport:
        """As `arenite df` shows it."""
        return DiskReport(self._transport.call("GET", "/disk-usage"))

    def prune(
        self,
        *,
        dry_run: bool = False,
        unused_for: Duration | None = None,
        package_cache_size: Size | None = None,
        only: Names | None = None,
    ) -> list[PrunedItem]:
        """Removes what nothing needs, and lists it. `only` has ids from a `dry_run`."""
        body: dict[str, object] = {
            "dry_run": dry_run,
            "unused_for": "0s" if unused_for == 0 else write_duration("unused_for", unused_for),
            "only": None if only is None else as_list(only),
        }
        if package_cache_size is not None:
            body["package_cache_bytes"] = to_bytes("package_cache_size", package_cache_size)
        return [PrunedItem(item) for item in (self._transport.call("POST", "/prune", present(body)))["items"]]

    def backup(self, file: StrPath | IO[bytes], *, keep_memory: bool | None = None) -> None:
        """Writes what `arenite restore` takes. Only this user can read a file that it makes."""
        save(self._transport.open("GET", "/backup", query={"keep_memory": keep_memory}), file, mode=0o600)

    def environment(self) -> dict[str, str]:
        """`ARENITE_URL` and `ARENITE_TOKEN`, with which another program reaches the same server, even a
        private one."""
        address = self._transport.address()
        return {"ARENITE_URL": address.url, "ARENITE_TOKEN": address.token}

    def close(self) -> None:
        """Closes its idle connections. It can still be used."""
        self._transport.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
