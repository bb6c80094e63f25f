"""What Databricks' command line and its Go, Java and JavaScript SDKs send, and its Python SDK does not."""

import grpc
import pytest

from harness import Nap, wait_for
from harness.server import fresh_name


def terminate(server, box, command_id: str) -> bytes:
    metadata = [("authorization", f"Bearer {server.token}"), ("x-databricks-sandbox-name", box.name)]
    with grpc.secure_channel(f"localhost:{server.port}", grpc.ssl_channel_credentials()) as channel:
        method = channel.unary_unary("/databricks.sandbox.SandboxService/TerminateCommand")
        # Field 1, as a string.
        return method(bytes([10, len(command_id)]) + command_id.encode(), metadata=metadata, timeout=60)


def test_terminate_ends_one_command_with_all_that_it_started(server, box):
    nap, spared = Nap(), Nap()
    with box.stream(f"trap '' TERM; setsid {nap} & {nap}") as process, box.stream(str(spared)):
        wait_for(lambda: (nap.count(), spared.count()) == (2, 1))
        assert terminate(server, box, process.command_id) == b""
        assert (nap.count(), spared.count(), process.wait(60)) == (0, 1, 137)
        assert terminate(server, box, process.command_id) == b""
    for wrong, code in [("unknown", grpc.StatusCode.NOT_FOUND), ("", grpc.StatusCode.INVALID_ARGUMENT)]:
        with pytest.raises(grpc.RpcError) as caught:
            terminate(server, box, wrong)
        assert caught.value.code() == code


def test_a_null_body_is_an_empty_one(server):
    name = server.json("POST", "/api/2.0/sandboxes", b"null", sandbox_id=fresh_name())["name"]
    for verb, state in [("stop", "STOPPED"), ("start", "RUNNING")]:
        assert server.json("POST", f"/api/2.0/{name}/{verb}", b"null")["status"]["state"].endswith(state)
    assert server.json("DELETE", f"/api/2.0/{name}", b"null") == {}


def test_the_display_name_may_be_given_in_the_metadata(server, box):
    for body, name in [({"metadata": {"display_name": "a"}}, "a"), ({"display_name": "b"}, "b"), ({}, None)]:
        changed = server.json("PATCH", f"/api/2.0/{box.name}", body, update_mask="metadata.display_name")
        assert changed.get("display_name") == name
