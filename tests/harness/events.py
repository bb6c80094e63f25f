"""Reads a server's record of events."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from .basics import wait_for
from .server import Server

Event = dict[str, Any]
EVENTS = "/arenite/v1/events"


def events(who: Server, sandbox: str | None = None, **query: Any) -> list[Event]:
    query = {"page_size": 1000, **query, **({"sandbox": sandbox} if sandbox else {})}
    page = who.json("GET", EVENTS, **query)
    found = page["events"]
    while page["next_page_token"]:
        page = who.json("GET", EVENTS, **query, page_token=page["next_page_token"])
        found += page["events"]
    return found


def changes(who: Server, sandbox: str) -> list[tuple[str, str | None]]:
    """Each change of state, with its cause."""
    names = "created,started,paused,resumed,suspended,stopped,deleted,adopted"
    return [(it["event"], it.get("cause")) for it in events(who, sandbox, event=names)]


def end_of(who: Server, sandbox: str, text: str) -> Event:
    """Waits for the end of the one command or cell whose code has `text`."""

    def ends() -> list[Event]:
        return [it for it in events(who, sandbox, event="command_ended,cell_ended") if text in it["text"]]

    (end,) = wait_for(ends, f"the end of {text}")
    return end


def outcome(end: Event) -> tuple[str, int | None, str | None]:
    return end["status"], end.get("exit_code"), end.get("cause")


def execution_route(event: Event) -> str:
    return f"/arenite/v1/sandboxes/{event['sandbox_id']}/executions/{event['execution_id']}"


def printed(who: Server, event: Event) -> str:
    outputs = who.json("GET", execution_route(event))["outputs"]
    return "".join(it.get("text", "") for it in outputs)


@contextlib.contextmanager
def streaming(
    who: Server, method: str, route: str, body: Any = None, **query: Any
) -> Iterator[Iterator[Event]]:
    """The lines of a response, as they come."""
    with contextlib.closing(who.connection()) as connection:
        headers = {"Authorization": f"Bearer {who.token}"}
        connection.request(method, f"{route}?{urlencode(query)}", body and json.dumps(body), headers)
        with connection.getresponse() as response:
            assert response.status == 200, response.read()
            yield map(json.loads, response)
