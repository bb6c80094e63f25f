"""Tags, filters, users and updates on the command line, and the routes that it needs."""

import contextlib
import http.server
import json
import re
import socket
import threading
from collections.abc import Iterator

from harness import wait_for
from harness.images import file, tar
from harness.server import free_port


def inspect(server, name: str) -> dict:
    return json.loads(server.output("inspect", name))


def complaint(server, *args: str) -> str:
    done = server.call(*args)
    assert (done.returncode, done.stdout) == (125, ""), done
    return done.stderr


def test_ls_filters_by_tags_state_and_image(server):
    server.output("create", "a", "--tag", "team=ml", "--tag", "note=x=y, é&z")
    server.output("create", "b", "--tag", "team=ml")
    server.output("create", "c", "--tag", "team=mlops")
    server.output("stop", "b")
    assert inspect(server, "a")["tags"] == {"team": "ml", "note": "x=y, é&z"}

    def found(*filters: str) -> list[str]:
        return server.output("ls", "-q", *(f"--filter={it}" for it in filters)).split()

    assert found("team=ml") == ["a", "b"]
    assert found("team=ml", "state=running") == found("note=x=y, é&z") == ["a"]
    assert found("image=host") == ["a", "b", "c"] and found("image=hos") == found("team=ML") == []
    assert "KEY=VALUE" in complaint(server, "ls", "--filter", "team")
    assert "running" in complaint(server, "ls", "--filter", "state=asleep")
    assert "KEY=VALUE" in complaint(server, "create", "--tag", "=ml")


def test_update_sets_and_removes_tags_timeouts_and_limits(server):
    server.output("create", "box", "--tag", "old=1", "--tag", "kept=2")
    server.output("stop", "box")
    changes = ["--tag", "new=3", "--remove-tag", "old", "--idle-timeout", "5m", "--lifetime", "2h"]
    assert server.output("update", "box", *changes, "--disk", "1G", "--home-disk", "2G") == "box\n"
    found = inspect(server, "box")
    assert (found["tags"], found["idle_timeout"]) == ({"kept": "2", "new": "3"}, "300s") and found[
        "expire_time"
    ]
    assert (found["disk_bytes"], found["home_disk_bytes"]) == (1 << 30, 2 << 30)
    server.output("update", "box", "--idle-timeout", "0")
    assert [inspect(server, "box")[it] for it in ("idle_timeout", "expire_time")] == [
        None,
        found["expire_time"],
    ]
    server.output("update", "box", "--lifetime", "0")
    assert inspect(server, "box")["expire_time"] is None

    assert "say what to change" in complaint(server, "update", "box")
    assert "both" in complaint(server, "update", "box", "--tag", "a=1", "--remove-tag", "a")
    assert "not found" in complaint(server, "update", "other", "--tag", "a=1")


def test_exec_runs_as_another_user_and_only_sudo_lets_the_sandboxs_own_do_so(server, other_user):
    server.output("create", "plain")
    server.output("create", "trusted", "--sudo")
    assert [inspect(server, name)["sudo"] for name in ("plain", "trusted")] == [False, True]
    assert server.output("exec", "trusted", "--", "sudo", "id", "-un") == "root\n"
    assert server.call("exec", "plain", "--", "sudo", "id", "-un").returncode != 0
    for user in ("root", other_user):
        assert server.output("exec", "-u", user, "plain", "--", "id", "-un") == f"{user}\n"
    assert "no-such-user" in complaint(server, "exec", "-u", "no-such-user", "plain", "--", "true")


@contextlib.contextmanager
def recording_proxy(
    server, paths: list[str], loses_answer=lambda path: False, rewrite=lambda path: path
) -> Iterator[str]:
    """Passes each request on, and adds its path to `paths`. Yields its own address."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def body(self) -> bytes:
            if "Transfer-Encoding" not in self.headers:
                return self.rfile.read(int(self.headers.get("Content-Length", 0)))
            chunks = []
            while size := int(self.rfile.readline(), 16):
                chunks.append(self.rfile.read(size + 2)[:-2])
            self.rfile.readline()
            return b"".join(chunks)

        def relay(self) -> None:
            paths.append(self.path)
            with contextlib.closing(server.connection()) as connection:
                headers = {"Authorization": self.headers["Authorization"]}
                connection.request(self.command, rewrite(self.path), self.body(), headers)
                response = connection.getresponse()
                if loses_answer(self.path):
                    return
                self.send_response(response.status)
                for name, value in response.getheaders():
                    if name.startswith("arenite-"):
                        self.send_header(name, value)
                self.end_headers()
                while chunk := response.read1():
                    self.wfile.write(chunk)

        do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = relay

        def log_message(self, *_) -> None:
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()


def test_every_command_that_needs_a_server_uses_only_its_own_api(owner):
    folder, paths = owner.host.folder(), []
    (folder / "Dockerfile").write_text("FROM host\n")
    (folder / "root.tar").write_bytes(tar(file("note")))
    (folder / "compose.yaml").write_text("services: {a: {build: .}}")
    lines = f"""
        create walked
        create patched --project {folder}
        diff patched
        rm patched
        ls
        inspect walked
        update walked --tag a=b
        stop walked
        start walked
        pause walked
        resume walked
        suspend walked
        exec -i walked -- cat
        shell walked
        exec -d walked -- sleep 300
        kill walked PRINTED
        logs walked PRINTED
        events walked
        ps walked
        cp {folder} walked:copy
        cp walked:copy {owner.host.folder()}
        net walked --net none
        publish walked 8000
        unpublish walked 8000
        snapshot create walked walked
        snapshot save walked {folder}/walked.tar
        snapshot load {folder}/walked.tar walked --replace
        snapshot ls
        snapshot rm walked
        fork walked
        rm PRINTED
        compose up -f {folder}/compose.yaml --name composed
        compose ls
        compose ps composed
        compose stop composed
        compose start composed
        compose down composed
        image rm composed-a:compose
        volume create walked --size 8M
        volume ls
        cp {folder}/root.tar volume:walked:
        volume rm walked
        secret ls
        token ls
        workspace ls
        df
        prune
        backup {folder}/walked.backup
        image import {folder}/root.tar walked
        image build -t walked {folder}
        image save walked {folder}/walked.tar
        image builds
        image ls
        image rm walked
    """.strip().splitlines()
    with recording_proxy(owner, paths) as url:
        env, printed = {"ARENITE_URL": url, "ARENITE_TOKEN": owner.token}, ""
        for line in lines:
            before = len(paths)
            done = owner.host.call(line.replace("PRINTED", printed).split(), env, input="")
            assert done.returncode == 0 and len(paths) > before, (line, done.stderr)
            printed = done.stdout.strip() or printed
        with owner.host.running(["forward", "walked", "0:8000"], env=env) as forward:
            port = int(re.search(rb":(\d+) ->", forward.stdout.readline())[1])
            with socket.create_connection(("127.0.0.1", port)):
                wait_for(lambda: paths[-1].endswith("/tunnel"))
        with owner.host.running(["ssh", "walked"], env=env):
            wait_for(lambda: paths[-1].endswith("/ssh"))
    owner.output("rm", "walked")
    assert [path for path in paths if not path.startswith("/arenite/v1/")] == []

    offered = set(re.findall(r"(?m)^  (\w+)  ", owner.output("--help")))
    local = {"run", "serve", "env", "mcp", "console", "doctor", "completions", "restore", "help"}
    assert offered - local == {line.split()[0] for line in lines} | {"forward", "ssh"}


def test_exec_passes_each_byte_of_its_input_once_though_answers_are_lost(server, box):
    paths, text = [], "".join(f"{number}\n" for number in range(50_000))

    def loses_answer(path: str) -> bool:
        return "/stdin" in path and paths.count(path) == 1

    with recording_proxy(server, paths, loses_answer) as url:
        env = {"ARENITE_URL": url, "ARENITE_TOKEN": server.token}
        done = server.host.call(["exec", "-i", "box", "--", "cat"], env, input=text)
    assert (done.returncode, done.stderr, done.stdout == text) == (0, "", True)
    assert len({path for path in paths if "close=false" in path}) > 1


def test_exec_passes_input_to_a_sandbox_that_takes_no_offset(server, box):
    """The agent of an earlier version refuses one, as any agent refuses an offset that is too high."""
    paths, text = [], "".join(f"{number}\n" for number in range(50_000))
    with recording_proxy(server, paths, rewrite=lambda path: path.replace("offset=", "offset=1")) as url:
        env = {"ARENITE_URL": url, "ARENITE_TOKEN": server.token}
        done = server.host.call(["exec", "-i", "box", "--", "cat"], env, input=text)
    assert (done.returncode, done.stdout == text) == (0, True)
    assert len([path for path in paths if "offset=" in path]) == 1


def test_an_untrusted_certificate_is_told_from_a_server_that_is_not_there(owner):
    def ls(port: int, **env):
        return owner.host.call(
            ["ls"], {"ARENITE_URL": f"https://localhost:{port}", "ARENITE_TOKEN": owner.token, **env}
        )

    assert "cannot trust the server" in ls(owner.port).stderr
    assert "cannot reach a server" in ls(free_port()).stderr
    assert ls(owner.port, SSL_CERT_FILE=owner.host.data_dir / "authority.pem").returncode == 0
