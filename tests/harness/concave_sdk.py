"""The unmodified Concave SDK, always pointed at a test server."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import pytest
from concave import Sandbox

from .server import Server

HOME = "/home/user"
SANDBOXES = "/api/v1/sandboxes"


class Concave:
    """The SDK takes its server from the environment at each `create`, `get` and `list`, and
    otherwise falls back to the hosted service. So call those only inside this context."""

    def __init__(self, server: Server):
        self.server, self._cleanup = server, contextlib.ExitStack()

    def __enter__(self) -> "Concave":
        patch = self._cleanup.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("CONCAVE_SANDBOX_BASE_URL", self.server.url)
        patch.setenv("CONCAVE_SANDBOX_API_KEY", self.server.token)
        # The SDK makes a client for each sandbox object, and loading every public root takes 30 ms.
        patch.setenv("SSL_CERT_FILE", str(self.server.host.data_dir / "authority.pem"))
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def create(self, **options: Any) -> Sandbox:
        """A sandbox that lasts as long as this context. It has no network unless asked."""
        return self._cleanup.enter_context(Sandbox.create(**{"internet_access": False, **options}))

    def raw(self, method: str, route: str, body: Any = None, headers=None, **query: Any) -> tuple[int, Any]:
        """The status and the JSON of a request that the SDK would not send, or whose answer it hides."""
        status, _, content = self.server.request(method, SANDBOXES + route, body, headers, **query)
        return status, json.loads(content)


def output(sbx: Sandbox, command: str) -> str:
    result = sbx.execute(command, timeout=60_000)
    assert result.returncode == 0, result
    return result.stdout


@contextlib.contextmanager
def raises_exactly(kind: type[Exception], words: str | None = None) -> Iterator[pytest.ExceptionInfo]:
    """Every exception of the SDK is a `SandboxError`, so a subclass must not pass for its base."""
    with pytest.raises(kind, match=words) as caught:
        yield caught
    assert caught.type is kind, repr(caught.value)
