# Made by scripts/make_sync.py from _async/events.py, which is the one to edit.
"""The record of what has happened to sandboxes."""

from __future__ import annotations

import builtins
from datetime import datetime
from typing import Any, Literal

from .._units import write_time
from ..errors import InvalidRequestError
from ..options import Names, as_list
from ..types import RecordedEvent
from . import runtime
from .feed import Feed
from .transport import Query, Transport

_LONGEST_PAGE = 1000


class EventFeed(Feed[RecordedEvent]):
    """If the connection breaks, or the server restarts, it goes on from where it was."""

    def __init__(self, transport: Transport, query: Query) -> None:
        super().__init__(transport, "/events:stream", query, self._read_event)

    def _can_resume(self) -> bool:
        return True

    def _expects_more(self) -> bool:
        return bool(self._query["follow"])

    def _read_event(self, line: Any) -> RecordedEvent:
        self._query["after"] = line["sequence_number"]
        return RecordedEvent(line)


class Events:
    """`sandbox` is a name or an id, also of a deleted one. `event` names the kinds, such as `"stopped"`."""

    def __init__(self, transport: Transport, sandbox: str | None = None) -> None:
        self._transport, self._sandbox = transport, sandbox

    def _filters(self, sandbox: str | None, event: Names | None, since: datetime | None) -> dict[str, Any]:
        if event is not None and not as_list(event):
            raise InvalidRequestError("invalid event: name at least one kind, or leave it out")
        kinds = ",".join(as_list(event)) or None
        return {"sandbox": sandbox or self._sandbox, "event": kinds, "since": write_time(since)}

    def list(
        self,
        *,
        sandbox: str | None = None,
        event: Names | None = None,
        since: datetime | None = None,
        order: Literal["oldest", "newest"] = "oldest",
        limit: int | None = None,
    ) -> builtins.list[RecordedEvent]:
        query = {**self._filters(sandbox, event, since), "order": order}
        query["page_size"] = min(limit or _LONGEST_PAGE, _LONGEST_PAGE)
        return [
            RecordedEvent(fields) for fields in self._transport.list_all("/events", "events", query, limit)
        ]

    @runtime.opens
    def stream(
        self,
        *,
        sandbox: str | None = None,
        event: Names | None = None,
        since: datetime | None = None,
        after: int | None = None,
        follow: bool = True,
    ) -> EventFeed:
        """Every event from now on, or `since` a time, or `after` an event's `sequence_number`. `after=0` has
        all that are kept. Without `follow`, it stops at the present."""
        if after is None and since is None and follow:
            page = self._transport.call("GET", "/events", query={"order": "newest", "page_size": 1})
            after = page["last_sequence_number"]
        query = {**self._filters(sandbox, event, since), "after": after, "follow": follow}
        return EventFeed(self._transport, query)
