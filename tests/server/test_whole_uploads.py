"""An upload leaves the old file or the new one, and nothing else, in every dialect."""

import gzip
import random
import signal

import pytest
from e2b import Sandbox, SandboxException

from harness import Ability, Host, need, variant, wait_for
from harness.box import Box
from harness.e2b_sdk import HOME, E2b, output
from harness.server import Server

CONTENT = random.Random(1).randbytes(2 << 20)
FORM = {"Content-Type": "multipart/form-data; boundary=edge"}
PART = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="x"\r\n\r\n'
WORKERS = "cat /proc/[0-9]*/comm 2>/dev/null | grep -c arenite-files; true"


def begin_uploads(server, sandbox) -> list:
    """Sends half of each kind of upload to `d/old` and to `d/new`, and returns their connections."""
    output(sandbox, "mkdir d; printf old > d/old")
    name, raw = sandbox.sandbox_id, {"Content-Type": "application/octet-stream"}
    inside = {"E2b-Sandbox-Id": name, "X-Access-Token": sandbox._envd_access_token}
    owner = {"Authorization": f"Bearer {server.token}"}
    kinds = [
        ("POST", "/files?", inside | FORM, PART + CONTENT),
        ("POST", "/files?", inside | raw, CONTENT),
        ("POST", "/files?", inside | raw | {"Content-Encoding": "gzip"}, gzip.compress(CONTENT, 1)[:-8]),
        ("PUT", f"/api/2.0/sandbox-files/sandboxes/{name}/content?", owner, CONTENT),
        ("PUT", f"/api/v1/sandboxes/{name}/files?overwrite=true&", owner | FORM, PART + CONTENT),
        ("PUT", f"/arenite/v1/sandboxes/{name}/content?mode=420&", owner, CONTENT),
    ]
    connections = []
    for method, route, headers, half in kinds:
        for file in ("old", "new"):
            connections.append(server.connection())
            headers = headers | {"Content-Length": str(2 * len(half))}
            connections[-1].request(method, f"{route}path={HOME}/d/{file}", half, headers)
    wait_for(lambda: int(output(sandbox, WORKERS)) == len(connections))
    return connections


def assert_untouched(sandbox) -> None:
    assert output(sandbox, "ls -A d; head -c 9 d/old") == "old\nold"


@pytest.mark.every_backend
@pytest.mark.one_host
def test_uploads_that_are_cut_change_nothing(server, sandbox):
    connections = begin_uploads(server, sandbox)
    assert_untouched(sandbox)
    for connection in connections:
        connection.close()
    wait_for(lambda: int(output(sandbox, WORKERS)) == 0)
    assert_untouched(sandbox)
    sandbox.files.write("d/old", CONTENT)
    assert (sandbox.files.read("d/old", "bytes"), output(sandbox, "ls -A d")) == (CONTENT, "old\n")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_uploads_that_lose_their_server_change_nothing(own_server, own_e2b, number):
    sandbox = own_e2b.create()
    connections = begin_uploads(own_server, sandbox)
    own_server.end(number)
    own_server.start()
    wait_for(lambda: int(output(sandbox, WORKERS)) == 0)
    assert_untouched(sandbox)
    for connection in connections:
        connection.close()


@pytest.mark.parametrize("name", ["native-root", "native-user", "process-user"])
def test_a_write_past_the_disk_limit_keeps_the_old_file(name):
    with Host(variant(name)) as host, Server(host) as server, E2b(server):
        sandbox = Sandbox.connect(server.output("create", "--disk", "16M").strip())
        output(sandbox, "mkdir d; printf old > d/old")
        with pytest.raises(SandboxException, match=r"(?i)disk|space|quota"):
            sandbox.files.write("d/old", (CONTENT for _ in range(100)))
        assert_untouched(sandbox)


@pytest.mark.every_backend
def test_a_replaced_file_keeps_its_mode_and_but_for_e2b_its_owner(server, sandbox):
    need(server.host.can(Ability.MANY_IDS), "subordinate ids")
    script = "mkdir -m 777 open; mkdir closed; for f in open/a open/b closed/c; do seq 9 > $f; done"
    output(sandbox, f"cd /tmp; {script}; chmod 666 open/* closed/*; chmod 640 open/a", user="root")
    sandbox.files.write("/tmp/open/a", "1")
    # With the user's rights, which can neither make a file for root nor make one in that folder.
    box = Box(server.client().sandbox, f"sandboxes/{sandbox.sandbox_id}")
    box.write("/tmp/open/b", b"2")
    box.write("/tmp/closed/c", CONTENT)
    listed = output(sandbox, "cd /tmp; find open closed -type f | sort | xargs stat -c '%n %U %a %s'")
    assert listed == f"closed/c root 666 {len(CONTENT)}\nopen/a user 640 1\nopen/b root 666 1\n"
    assert box.read("/tmp/closed/c") == CONTENT


def test_a_replaced_file_keeps_its_attributes(sandbox):
    output(sandbox, "touch a; python3 -c \"import os; os.setxattr('a', 'user.own', b'kept')\"")
    sandbox.files.write("a", "new")
    assert (
        output(sandbox, "cat a; python3 -c \"import os; print(os.getxattr('a', 'user.own'))\"")
        == "newb'kept'\n"
    )


@pytest.mark.every_backend
def test_the_files_that_a_container_is_given_can_be_replaced(server, sandbox):
    need(server.host.can(Ability.MANY_IDS), "subordinate ids")
    hosts = sandbox.files.read("/etc/hosts") + "127.0.0.9 added\n"
    sandbox.files.write("/etc/hosts", hosts)
    assert output(sandbox, "cat /etc/hosts; ls -A /etc | grep upload; true") == hosts


@pytest.mark.every_backend
@pytest.mark.parametrize("folder", ["d", "/tmp/d"])
@pytest.mark.one_example
def test_a_watch_sees_an_upload_as_a_plain_write(sandbox, folder):
    sandbox.files.make_dir(folder)
    watch, seen = sandbox.files.watch_dir(folder), []
    for _ in range(2):
        sandbox.files.write(f"{folder}/a", "text")
    sandbox.files.make_dir(f"{folder}/end")

    def has_ended() -> bool:
        seen.extend((event.type.value, event.name) for event in watch.get_new_events())
        return ("create", "end") in seen

    wait_for(has_ended)
    assert [event for event in seen if event != ("chmod", "a")] == [
        ("create", "a"),
        ("write", "a"),
        ("write", "a"),
        ("create", "end"),
    ]
