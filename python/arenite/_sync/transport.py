# Made by scripts/make_sync.py from _async/transport.py, which is the one to edit.
"""Sends requests over connections that it keeps, and repeats one only where that is safe."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import time
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

import h11

from .. import _servers, errors
from .._text import printable
from ..options import StrPath
from . import runtime
from .connection import Body, Connection, Response
from .idle import IdleConnections
from .sockets import Socket

if TYPE_CHECKING:
    import ssl

Query = Mapping[str, Any]

_ERRORS: dict[str, type[errors.AreniteError]] = {
    "INVALID_PARAMETER_VALUE": errors.InvalidRequestError,
    "OUT_OF_RANGE": errors.InvalidRequestError,
    "NOT_FOUND": errors.NotFoundError,
    "ALREADY_EXISTS": errors.AlreadyExistsError,
    "PERMISSION_DENIED": errors.PermissionDeniedError,
    "INVALID_STATE": errors.WrongStateError,
    "FAILED_PRECONDITION": errors.WrongStateError,
    "RESOURCE_EXHAUSTED": errors.LimitError,
    "ABORTED": errors.AbortedError,
    "TEMPORARILY_UNAVAILABLE": errors.UnavailableError,
}


def route(*segments: str | int) -> str:
    """Each segment stays one, whatever characters it has."""
    for segment in segments:
        if not isinstance(segment, str | int) or segment in ("", ".", ".."):
            raise errors.InvalidRequestError(f"{segment!r} is not a name")
    return "".join(f"/{quote(str(segment), safe=':')}" for segment in segments)


@dataclass(frozen=True)
class Undo:
    """For a request that the server carries out even if its client goes. If the caller is interrupted,
    `action` gets the answer, or `None` if that takes over `seconds`. It is not called if the server has
    refused."""

    action: Callable[[Response | None], None]
    seconds: float = 2


class Backoff:
    """The pauses between tries."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._give_up: float | None = None
        self._pause = 0.01

    def wait_or_raise(self, error: BaseException) -> None:
        self._give_up = self._give_up or time.monotonic() + self._seconds
        if time.monotonic() >= self._give_up:
            raise error
        runtime.sleep(self._pause)
        self._pause = min(2 * self._pause, 0.5)


class Transport:
    """Any number of threads, tasks and event loops may share one."""

    def __init__(
        self, url: str | None, token: str | None, ca_file: StrPath | None = None, retry_for: float = 30
    ) -> None:
        if url and not token:
            raise errors.AuthenticationError("a server is named without a token; `arenite env` prints both")
        self._address = _servers.Address(url, token) if url and token else None
        self._token, self._ca_file, self._retry_for = token, ca_file, retry_for
        self._has_connected = False
        self._idle = IdleConnections()
        weakref.finalize(self, self._idle.close)

    def address(self) -> _servers.Address:
        address = self._address or runtime.off_loop(lambda: _servers.find(self._token))
        self._address = address
        return address

    def backoff(self) -> Backoff:
        """An address that has never answered is more likely wrong than restarting."""
        return Backoff(self._retry_for if self._has_connected else 0)

    def call(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        """Sends JSON, and returns JSON. The options are those of `open`."""
        is_repeatable = options.pop("is_repeatable", method == "GET")
        backoff = None
        while True:
            try:
                response = self.open(method, path, body, is_repeatable=False, **options)
                return response.read_json()
            except errors.ConnectionLostError as error:
                if not is_repeatable:
                    raise
                backoff = backoff or self.backoff()
                backoff.wait_or_raise(error)
            except errors.UnavailableError as error:
                # That error promises no effect, which is not known of an earlier try.
                if backoff and method != "GET":
                    raise errors.ConnectionLostError(
                        f"{error}; {method} {path} may have had its effect"
                    ) from error
                raise

    def list_all(
        self, path: str, field: str, query: Query | None = None, limit: int | None = None
    ) -> list[Any]:
        """The items of every page, or the first `limit` of them."""
        items, token = [], None
        while True:
            page = self.call("GET", path, query={**(query or {}), "page_token": token})
            items += page[field]
            token = page.get("next_page_token")
            if not token or (limit is not None and len(items) >= limit):
                return items[:limit]

    def open(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Query | None = None,
        content: Body = None,
        headers: Mapping[str, str] | None = None,
        is_repeatable: bool | None = None,
        is_raw: bool = False,
        undo: Undo | None = None,
    ) -> Response:
        """Returns once a response has begun. With `is_raw`, its status is not the server's own, and raises
        nothing.

        A request is sent again if it has had no effect, or if it `is_repeatable`, as a GET is by default."""
        headers = dict(headers or {})
        if body is not None:
            content, headers["Content-Type"] = _encode(body), "application/json"
        target = f"/arenite/v1{path}{_query_string(query)}"
        backoff = None
        while True:
            try:
                response = self._send(method, target, headers, content, undo)
                if is_raw or response.status < 300:
                    return response
                raise self._read_error(response)
            except errors.ConnectionLostError as error:
                if not (method == "GET" if is_repeatable is None else is_repeatable):
                    raise errors.ConnectionLostError(
                        f"{error}; {method} {path} may have had its effect, so it was not sent again"
                    ) from error
                failure: Exception = error
            except errors.UnavailableError as error:
                failure = error
            backoff = backoff or self.backoff()
            backoff.wait_or_raise(failure)

    def _send(
        self, method: str, target: str, headers: dict[str, str], content: Body, undo: Undo | None
    ) -> Response:
        address = self.address()
        fields: list[tuple[Any, Any]] = [("Host", address.authority), *headers.items()]
        fields.append(("Authorization", f"Bearer {address.token}"))
        if callable(content):
            fields.append(("Transfer-Encoding", "chunked"))
        elif method != "GET" or content:
            fields.append(("Content-Length", str(len(content or b""))))
        try:
            request = h11.Request(method=method, target=address.prefix + target, headers=fields)
        except (h11.LocalProtocolError, UnicodeError):
            raise errors.InvalidRequestError("the method, the path or a header has odd characters") from None
        connection = self._idle.take() or self._connect(address)
        try:
            # A server that stops reading says why in its answer.
            with contextlib.suppress(errors.ConnectionLostError):
                connection.send(request, content)
            return connection.receive_head("Upgrade" in headers)
        except BaseException as error:
            if undo and connection.may_have_sent_all and not isinstance(error, errors.AreniteError):
                runtime.finish(functools.partial(_undo, connection, undo))
            else:
                connection.socket.close()
            raise

    def _read_error(self, response: Response) -> errors.AreniteError:
        url = (self.address()).url
        text = (response.read()).decode(errors="replace")
        if response.status == 401:
            return errors.AuthenticationError(f"{url} refuses the token; `arenite env` prints the right one")
        try:
            answer = json.loads(text)
            return _ERRORS.get(answer["error_code"], errors.ServerError)(printable(answer["message"]))
        except (ValueError, LookupError, TypeError):
            message = printable(f"{url} answered with status {response.status}: {text.strip():.300}")
        # A proxy says so also when the server behind it went in the middle of the request.
        if response.status in (502, 503, 504):
            return errors.ConnectionLostError(message)
        return errors.ServerError(message)

    def _connect(self, address: _servers.Address) -> Connection:
        tls = runtime.off_loop(lambda: self._tls) if address.has_tls else None
        try:
            socket = Socket.connect(address.host, address.port, tls)
        except OSError as error:
            raise self._explain_failure(address, error) from error
        self._has_connected = True
        return Connection(socket, self._idle.keep)

    def _explain_failure(self, address: _servers.Address, error: OSError) -> errors.AreniteError:
        if reason := getattr(error, "verify_message", None):
            fix = "use what `arenite env --export` writes, or give ca_file"
            return errors.AuthenticationError(f"cannot trust the server at {address.url}: {reason}; {fix}")
        if address.private and isinstance(error, ConnectionRefusedError):
            self._address = None
            said = _servers.give_up(address.private)
            return errors.ServerError(f"the private server has ended, with its sandboxes: {said}")
        fix = "check the address, or start one with `arenite serve`"
        return errors.UnavailableError(
            f"cannot reach a server at {address.url}: {error.strerror or error}; {fix}"
        )

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        import ssl

        return ssl.create_default_context(cafile=self._ca_file)

    def close(self) -> None:
        """Closes the connections that are not in use."""
        self._idle.close()


def _undo(connection: Connection, undo: Undo) -> None:
    """Without the wait, the undoing could overtake the request."""
    response = None
    try:
        with contextlib.suppress(errors.AreniteError):
            response = connection.receive_head(deadline=time.monotonic() + undo.seconds)
    finally:
        if response is None:
            connection.socket.close()
    with contextlib.suppress(errors.AreniteError), response or contextlib.nullcontext():
        if response is None or response.status < 300:
            undo.action(response)


def _encode(body: Any) -> bytes:
    def as_dict(value: object) -> dict[Any, Any]:
        if not isinstance(value, Mapping):
            raise TypeError(f"a {type(value).__name__} cannot be sent; give a str")
        return dict(value)

    return json.dumps(body, separators=(",", ":"), default=as_dict).encode()


def _query_string(query: Query | None) -> str:
    given = [(name, value) for name, value in (query or {}).items() if value is not None]
    pairs = [(name, str(value).lower() if isinstance(value, bool) else value) for name, value in given]
    try:
        return f"?{urlencode(pairs, doseq=True)}" if pairs else ""
    except UnicodeError as error:
        raise errors.InvalidRequestError(f"a name or a path is not UTF-8: {error}") from None


def default_transport() -> Transport:
    """To the server that this program's variables name now."""
    names = ("ARENITE_URL", "ARENITE_TOKEN", "ARENITE_DATA_DIR")
    return _shared_transport(*(os.environ.get(name) for name in names))


@functools.lru_cache(8)
def _shared_transport(url: str | None, token: str | None, _data_dir: str | None) -> Transport:
    if url and not token:
        raise errors.AuthenticationError(
            "ARENITE_URL is set without ARENITE_TOKEN; `arenite env` prints both"
        )
    return Transport(url, token)
