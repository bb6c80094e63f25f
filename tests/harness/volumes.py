"""Volumes, and sandboxes that mount them."""

import json
from typing import Any

from .server import Server, fresh_name
from .teams import create

VOLUMES = "/arenite/v1/volumes"
MIB = 1 << 20


def new_volume(who: Server, size: int = 16 * MIB, **settings: Any) -> str:
    return who.json("POST", VOLUMES, {"name": fresh_name(), "size_bytes": size, **settings})["name"]


def mounting(who: Server, volume: str, read_only: bool = False, **settings: Any) -> str:
    """A new sandbox that has the volume at /data."""
    mount = {"name": volume, "destination": "/data", "read_only": read_only}
    return create(who, volumes=[mount], **settings)["name"]


def attempt(who: Server, sandbox: str, script: str, **options: Any) -> tuple[int | None, str]:
    """The exit code, which a killed command lacks, and both outputs."""
    done = who.json("POST", f"/arenite/v1/sandboxes/{sandbox}/commands:exec", {"shell": script, **options})
    return done["result"]["exit_code"], done["stdout"] + done["stderr"]


def put(who: Server, volume: str, path: str, content: bytes, **query: Any) -> int | str:
    """The status, or else the error's code."""
    status, _, answer = who.request("PUT", f"{VOLUMES}/{volume}/content", content, path=path, **query)
    return status if status < 300 else json.loads(answer)["error_code"]


def get(who: Server, volume: str, path: str) -> bytes | str:
    """The content, or else the error's code."""
    status, _, content = who.request("GET", f"{VOLUMES}/{volume}/content", path=path)
    return content if status == 200 else json.loads(content)["error_code"]


def listed(who: Server, volume: str, path: str = "/") -> list[str]:
    return [entry["name"] for entry in who.json("GET", f"{VOLUMES}/{volume}/files", path=path)["entries"]]
