"""What Concave's routes answer to a wrong key, an unknown sandbox and bad input."""

from collections.abc import Iterator

import concave
import pytest
from concave import Sandbox

from harness.concave_sdk import Concave, raises_exactly

ROUTES = [
    ("PUT", ""),
    ("GET", ""),
    *((method, "/{id}") for method in ("GET", "DELETE")),
    *(("POST", f"/{{id}}/{verb}") for verb in ("exec", "run", "execute_stream", "run_stream")),
    *(("POST", f"/{{id}}/{verb}") for verb in ("pause", "resume", "read_file", "write_file", "publish")),
    *((method, "/{id}/files?path=/tmp/a") for method in ("PUT", "GET")),
    ("DELETE", "/{id}/unpublish"),
    *(("GET", f"/{{id}}/{verb}") for verb in ("ping", "uptime")),
]

BAD_MAPS = [
    [],
    "a",
    {"a": 1},
    {"a": None},
    {"": "a"},
    {f"k{number}": "" for number in range(33)},
    {f"k{number}": "é" * 500 for number in range(5)},
]
BAD_VARIABLES = [*BAD_MAPS, {"a=b": "c"}, {"a": "\0"}]
BAD_LIFETIMES = ["59s", "48h1s", "0s", "-5m", "soon", "9" * 30 + "h", "5124095576030432h", 60, True]
BAD_PATHS = ["relative", "", "/a\0b", 1, None]
BAD_PORTS = [0, -1, 65536, 1.5, "http", True, None]

# The method, the route, a valid body, and the wrong values for each field.
BAD_FIELDS = [
    (
        "PUT",
        "",
        {},
        {"internet_access": ["no", 0], "metadata": BAD_MAPS, "env": BAD_VARIABLES, "lifetime": BAD_LIFETIMES},
    ),
    *(
        ("POST", f"/{{id}}/{verb}", {"command": "true"}, wrong)
        for verb in ("exec", "execute_stream")
        for wrong in [{"command": ["", " \n", "a\0b", ["ls"], None], "timeout": ["soon", [], True]}]
    ),
    *(
        ("POST", f"/{{id}}/{verb}", {"code": "1", "language": "python"}, wrong)
        for verb in ("run", "run_stream")
        for wrong in [{"code": ["", " \n", "a\0b", 1, None], "language": ["ruby", 1], "timeout": ["soon"]}]
    ),
    ("POST", "/{id}/read_file", {"path": "/etc/passwd"}, {"path": BAD_PATHS}),
    (
        "POST",
        "/{id}/write_file",
        {"path": "/tmp/a", "content": ""},
        {"path": BAD_PATHS, "content": ["not base64!", "é", 1, None], "overwrite": ["yes"]},
    ),
    ("POST", "/{id}/publish", {"port": 80}, {"port": BAD_PORTS}),
    ("DELETE", "/{id}/unpublish", {"port": 80}, {"port": BAD_PORTS}),
]
each_body = pytest.mark.parametrize(
    ("method", "route", "valid", "wrong"), BAD_FIELDS, ids=[row[1][6:] or "create" for row in BAD_FIELDS]
)


def calls_with_their_own_exceptions(sbx: Sandbox) -> Iterator:
    """The calls for which the SDK tells a wrong key from an unknown sandbox."""
    yield from (sbx.pause, sbx.resume)
    yield from (sbx.monitor.ping, sbx.monitor.uptime, sbx.monitor.status, sbx.monitor.info)
    yield from (lambda: sbx.execute("true"), lambda: sbx.run("pass"), lambda: Sandbox.get(sbx.id))
    yield from (lambda: sbx.network.publish(80), lambda: sbx.network.unpublish(80))


def is_refused(sdk: Concave, words: str, *request, **query) -> bool:
    status, answer = sdk.raw(*request, **query)
    return status == 400 and words in answer["error"]


def test_every_route_needs_the_token(sdk, sbx):
    for method, route in ROUTES:
        for credentials in ("", "Bearer wrong", f"Bearer {sdk.server.token}x", sdk.server.token):
            status, answer = sdk.raw(method, route.format(id=sbx.id), None, {"Authorization": credentials})
            assert (status, type(answer["error"])) == (401, str), route
    assert sbx.monitor.status()["state"] == "running"


def test_a_wrong_key_is_an_authentication_error(sdk, sbx):
    stranger = Sandbox(sbx.id, sdk.server.url, "wrong")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONCAVE_SANDBOX_API_KEY", "wrong")
        for call in (Sandbox.create, Sandbox.list, *calls_with_their_own_exceptions(stranger)):
            with raises_exactly(concave.SandboxAuthenticationError):
                call()
    with raises_exactly(concave.SandboxExecutionError, "token"):
        stranger.execute("true", streaming=True)
    with raises_exactly(concave.SandboxFileError, "token"):
        stranger.files.read("/etc/passwd")
    assert (stranger.delete(), sbx.monitor.ping()) == (False, True)


def test_a_deleted_sandbox_is_not_found(sbx, tmp_path):
    assert sbx.delete()
    streams = (lambda: sbx.execute("true", streaming=True), lambda: sbx.run("pass", streaming=True))
    for call in (*calls_with_their_own_exceptions(sbx), *streams):
        with raises_exactly(concave.SandboxNotFoundError):
            call()
    # The SDK's file calls have no way to raise `SandboxNotFoundError`.
    for call in (
        lambda: sbx.files.read("/tmp/a"),
        lambda: sbx.files.upload(__file__, "/tmp/a"),
        lambda: sbx.files.download("/tmp/a", str(tmp_path / "a")),
    ):
        with raises_exactly(concave.SandboxFileNotFoundError, "sandbox not found"):
            call()
    with raises_exactly(concave.SandboxFileError, "sandbox not found"):
        sbx.files.write("/tmp/a", "a")


@pytest.mark.parametrize("name", ["absent", "Not_A.Name", "%C3%A9%20%2F", "x" * 300], ids=range(4))
def test_an_unknown_id_of_any_form_is_a_404_with_the_words_that_the_sdk_looks_for(sdk, name):
    body = {"command": "true", "code": "1", "language": "python", "path": "/a", "content": "", "port": 80}
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    for method, route in ROUTES[2:]:
        status, answer = sdk.raw(method, route.format(id=name), body, form if method == "PUT" else None)
        assert (status, "sandbox not found" in answer["error"]) == (404, True), (route, answer)


def test_an_unknown_route_or_method_gets_an_error_in_concaves_form(sdk, sbx):
    for method, route, expected in [("GET", f"/{sbx.id}/absent", 404), ("GET", f"/{sbx.id}/exec", 405)]:
        status, answer = sdk.raw(method, route)
        assert (status, type(answer["error"])) == (expected, str)


def test_a_lifetime_out_of_range_is_refused_with_the_range(sdk):
    """The SDK leaves this check to the server, and has no subclass for a 400."""
    with raises_exactly(concave.SandboxError, "HTTP 400.*lifetime.*1m.*48h"):
        sdk.create(lifetime="30s")


@each_body
def test_a_wrong_field_is_a_400_that_names_it(sdk, sbx, method, route, valid, wrong):
    route = route.format(id=sbx.id)
    taken = [
        (field, value)
        for field, values in wrong.items()
        for value in values
        if not is_refused(sdk, field, method, route, {**valid, field: value})
    ]
    assert taken == []
    assert sdk.raw("GET", "", limit=1)[1]["sandboxes"][0].items() >= {"id": sbx.id, "exec_count": 0}.items()
    assert sdk.raw(method, route, valid)[0] == 200


@each_body
def test_a_body_that_is_no_json_object_is_a_400(sdk, sbx, method, route, valid, wrong):
    bodies = [b"{", b"[]", b"{} x", b'{"a": "\xff', b"[" * 100_000]
    assert [
        body[:9] for body in bodies if not is_refused(sdk, "body", method, route.format(id=sbx.id), body)
    ] == []


def test_a_wrong_query_is_a_400_that_names_the_parameter(sdk, sbx):
    wrong = {
        "limit": ["101", "-1", "ten"],
        "cursor": ["nonsense", "é"],
        "since": ["yesterday"],
        "until": ["tomorrow"],
        "internet_access": ["maybe"],
        "min_exec_count": ["few"],
        "max_exec_count": ["1.5"],
        "metadata_equals": ["no colon"],
    }
    pairs = [(name, value) for name, values in wrong.items() for value in values]
    assert [pair for pair in pairs if not is_refused(sdk, pair[0], "GET", "", **dict([pair]))] == []
    files, form = f"/{sbx.id}/files", {"Content-Type": "multipart/form-data; boundary=b"}
    for method in ("GET", "PUT"):
        assert is_refused(sdk, "path", method, files, None, form)
        assert is_refused(sdk, "path", method, files, None, form, path="relative")
    assert is_refused(sdk, "overwrite", "PUT", files, None, form, path="/tmp/a", overwrite="maybe")


def test_extreme_numbers_are_taken_or_refused_but_break_nothing(sdk, sbx):
    for number in (0, -(2**63), 2**63 - 1, 2**64 - 1, 10**30, 1e308):
        assert sdk.raw("POST", f"/{sbx.id}/exec", {"command": "true", "timeout": number})[0] in (200, 400)
        for name in ("limit", "since", "until", "cursor", "min_exec_count", "max_exec_count"):
            assert sdk.raw("GET", "", **{name: number})[0] in (200, 400), (name, number)
    assert sbx.monitor.ping()


def test_a_command_past_the_limit_is_refused_with_the_limit(sbx):
    for size in (9 << 20, 17 << 20):
        with raises_exactly(concave.SandboxError, "HTTP 4(00|13).*MiB"):
            sbx.execute("#" * size, timeout=60_000)
