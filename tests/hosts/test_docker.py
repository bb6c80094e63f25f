"""What only the docker back end has: the engine's images, its containers, and finding it."""

import contextlib
import json
import select
import signal
import socket
import socketserver
import subprocess
import threading
from collections.abc import Iterator

import pytest
from databricks.sdk.service.sandbox import EnvironmentSpec, SandboxSpec
from databricks.sdk.service.sandbox import Sandbox as Resource

from harness import Host, Nap, binary, need, probe, variant, wait_for
from harness.box import Box
from harness.disks import Sandbox, listed, refusal
from harness.docker import Engine
from harness.images import (
    PASSWD,
    busybox,
    busybox_entries,
    busybox_tar,
    file,
    folder,
    state_of,
    store,
    symlink,
    tar,
)
from harness.namespace import Namespace
from harness.registry import Registry, basic
from harness.restriction import restricted
from harness.server import Server, fresh_name
from harness.teams import create, sh

either_user = pytest.mark.parametrize("docker", ["docker-user", "docker-root"], indirect=True)


@pytest.fixture
def docker(request: pytest.FixtureRequest) -> Iterator[Host]:
    with Host(variant(getattr(request, "param", "docker-user"))) as host:
        yield host


def imported(host: Host, *changes: str) -> str:
    archive = host.file("root.tar", busybox_tar(file("home/app/.profile", "seed\n", uid=1234, gid=2345)))
    return host.engine.import_image(archive, f"{fresh_name()}:1", changes)


def settings_of(host: Host) -> dict:
    [name] = host.containers()
    return host.engine.api("GET", f"/containers/{name}/json")


@pytest.mark.parametrize("net", ["none", "public"])
def test_the_container_has_no_network_few_capabilities_limits_and_only_its_own_mounts(docker, net):
    code = "grep CapBnd /proc/self/status; cat"
    words = [
        "run",
        "--net",
        net,
        "--memory",
        "100M",
        "--cpus",
        "2",
        "--image",
        imported(docker),
        "--",
        "sh",
        "-c",
        code,
    ]
    with docker.running(words, stdin=subprocess.PIPE) as run:
        # CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID and SETUID.
        assert run.stdout.readline().split()[1] == b"00000000000000fb"
        found = settings_of(docker)
        run.communicate(timeout=60)
    given = found["HostConfig"]
    assert (given["NetworkMode"], given["Privileged"], given["CapDrop"]) == ("none", False, ["ALL"])
    more = {name.removeprefix("CAP_") for name in given["CapAdd"]} - {
        "CHOWN",
        "DAC_OVERRIDE",
        "FOWNER",
        "FSETID",
        "KILL",
        "SETGID",
        "SETUID",
    }
    assert more == {"SETPCAP"} | ({"NET_ADMIN", "NET_RAW"} if net == "public" else set())
    assert (given["Memory"], given["MemorySwap"], given["CpuQuota"]) == (100 << 20, 100 << 20, 200_000)
    assert all(
        mount["Source"].startswith(str(docker.data_dir)) and not mount["RW"] for mount in found["Mounts"]
    )
    assert docker.leftovers() == {}


def test_the_socket_that_briefed_the_agent_is_dead(docker):
    code = "import socket; print(socket.socket(socket.AF_UNIX).connect_ex('/dev/.arenite-boot'))"
    assert docker.output("-c", code) == "111\n"


@either_user
def test_an_images_settings_are_honoured(docker):
    image = imported(docker, "ENV GREETING=hello", "WORKDIR /srv/app", "USER app", 'CMD ["echo", "its own"]')
    code = "echo $GREETING $PWD $HOME $(id -u) $(id -G); touch made"
    assert (
        docker.output("--image", image, "--", "sh", "-ec", code) == "hello /srv/app /home/app 1234 2345 50\n"
    )
    assert docker.output("--image", image) == "its own\n"
    assert docker.output("--image", image, "--user", "user", "--", "id", "-un") == "user\n"
    assert "has no user" in docker.refusal("--image", image, "--user", "nemo", "--", "true")
    assert docker.leftovers() == {}


@either_user
def test_a_home_starts_as_the_images_outlasts_a_stop_and_goes_whoever_owns_its_files(docker):
    image = imported(docker)
    with Server(docker) as server:
        options = ["--image", image, "--keep", "home"]
        app, root = (Sandbox.create(server, *options, "--user", user) for user in ("app", "root"))
        assert app.output("cat ~/.profile; rm ~/.profile; echo kept > ~/note") == "seed\n"
        root.output("cd; mkdir -p a/b; touch a/b/c /lost; chown -R 77:77 a; chmod 0 a/b a")
        server.output("stop", app.name)
        root.do("stop")
        assert (docker.containers(), docker.engine.volumes()) == ([], [])
        assert app.output("cat ~/note; ls -A ~; stat -c %U ~") == "kept\nnote\napp\n"
        assert root.output("stat -c %u ~/a/b/c; ls /lost 2>&- || echo gone") == "77\ngone\n"
        server.output("rm", app.name, root.name)
        assert list(docker.data_dir.glob("sandboxes/*")) == []
    assert docker.leftovers() == {}


def test_a_databricks_image_uri_names_one_of_dockers(docker):
    image = imported(docker)
    with Server(docker) as server:
        api = server.client().sandbox
        made = api.create_sandbox(
            Resource(spec=SandboxSpec(environment=EnvironmentSpec(image_uri=image))), fresh_name()
        )
        assert Box(api, made.name).output("id -un; ls /bin/busybox") == "sandbox-agent\n/bin/busybox\n"


def test_the_engine_pulls_with_the_users_login(docker):
    with (
        contextlib.closing(Namespace()) as network,
        Engine(network) as engine,
        Host(docker.variant, network) as host,
    ):
        with Registry(host, "basic") as registry:
            name, env = registry.push(busybox(Env=["FROM=afar"]), "team/app:1"), {"DOCKER_HOST": engine.url}
            denied = host.run("--image", name, "--", "true", env=env)
            assert denied.returncode == 125 and "cannot pull it" in denied.stderr
            login = json.dumps({"auths": {name.split("/")[0]: {"auth": basic()}}})
            env["DOCKER_CONFIG"] = host.tree({"config.json": login})
            assert host.output("--image", name, "--", "sh", "-c", "echo $FROM", env=env) == "afar\n"
        assert "pulling" not in host.run("--image", name, "--", "true", env=env).stderr
        assert (engine.containers(), list(host.data_dir.glob("images/layers/*"))) == ([], [])


def test_no_container_is_left_after_the_server_is_killed_in_the_middle_of_anything(docker):
    with Server(docker) as server:
        kept, nap = Sandbox.create(server), Nap()
        kept.detach(*nap.command.split())
        for moment in ("created", "running"):
            with docker.running(["create", fresh_name()]):
                wait_for(
                    lambda moment=moment: (
                        any(
                            one["State"] == moment and kept.inspect()["id"] not in one["Names"][0]
                            for one in docker.engine.api("GET", "/containers/json?all=1")
                        )
                        or len(listed(server)) > 1
                    )
                )
                server.crash_and_restart()
            assert (len(docker.containers()), nap.count()) == (len(listed(server)), 1)
            for name in set(listed(server)) - {kept.name}:
                server.output("rm", name)
        with docker.running(["rm", kept.name]):
            wait_for(lambda: not nap.count())
            server.crash_and_restart()
        assert listed(server) == []
    assert docker.leftovers() == {}


def test_a_temporary_server_that_is_killed_leaves_no_container(docker):
    script = '"$0" create box > /dev/null; echo ready; read line'
    with docker.running(["serve", "--", "sh", "-c", script, binary()], stdin=subprocess.PIPE) as server:
        assert server.stdout.readline() == b"ready\n" and docker.containers()
        server.send_signal(signal.SIGKILL)
    wait_for(lambda: docker.leftovers() == {}, "its launchers to clear up")


def test_a_container_that_someone_removes_is_a_stopped_sandbox(docker):
    with Server(docker) as server:
        sandbox = Sandbox.create(server)
        sandbox.output("echo kept > note")
        docker.engine.cli("rm", "--force", *docker.containers())
        wait_for(lambda: server.state(sandbox.name) == "stopped")
        assert sandbox.output("cat note") == "kept\n"
        assert any("container has been removed" in warning for warning in sandbox.inspect()["warnings"])


def test_files_in_the_root_and_in_a_volume_outlast_stops_and_shutdowns_and_go_with_the_sandbox(docker):
    with Server(docker) as server:
        name = create(server, image=imported(docker, "VOLUME /data"), user="user")["name"]
        as_root = create(server, image=imported(docker, "VOLUME /data"))
        for count, end in enumerate(["stop", "shutdown", None], 1):
            counted = sh(server, as_root["name"], "echo | tee -a /log /data/log; cat /log /data/log | wc -l")
            assert counted.split() == [str(2 * count)]
            assert sh(server, name, "grep -c ^user: /etc/passwd") == "1\n"
            if end == "stop":
                server.output("stop", name, as_root["name"])
            elif end == "shutdown":
                server.end()
                server.start()
        assert len(docker.containers()) == 2
    assert (docker.leftovers(), docker.engine.volumes()) == ({}, [])
    assert as_root["id"] not in json.dumps(docker.engine.api("GET", "/images/json?all=1"))


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("unix:///var/tmp/no/such.sock", 'no engine answers at "/var/tmp/no/such.sock"'),
        ("tcp://127.0.0.1:1", "set it to unix://PATH"),
        ("ssh://127.0.0.1", "an engine on this machine"),
    ],
)
def test_without_an_engine_it_is_an_error_and_no_fallback(default_host, address, words):
    env = {"ARENITE_BACKEND": None, "SANDBOX_BACKEND": "docker", "DOCKER_HOST": address}
    said = default_host.refusal("--", "true", env=env)
    assert "the docker back end is unavailable" in said and words in said
    served = default_host.call(["serve", "--", "true"], env)
    assert served.returncode == 125 and words in served.stderr


def test_a_container_that_ends_just_as_it_is_removed_is_no_error(docker):
    failed = []

    class FailsEachFirstRemoval(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            line = self.request.recv(4096, socket.MSG_PEEK).partition(b"\r")[0]
            if line.startswith(b"DELETE") and b"/containers/" in line and line not in failed:
                failed.append(line)
                self.request.recv(4096)
                self.request.sendall(
                    b'HTTP/1.0 500 Error\r\n\r\n{"message": "could not kill running container"}'
                )
                return
            with socket.socket(socket.AF_UNIX) as engine, contextlib.suppress(OSError):
                engine.connect(str(docker.engine.socket))
                other_end = {self.request: engine, engine: self.request}
                while (ready := select.select(other_end, [], [])[0][0]) and (piece := ready.recv(65536)):
                    other_end[ready].sendall(piece)

    path = docker.folder() / "engine.sock"
    with socketserver.ThreadingUnixStreamServer(str(path), FailsEachFirstRemoval) as front:
        path.chmod(0o666)
        threading.Thread(target=front.serve_forever, args=[0.01], daemon=True).start()
        with Server(docker, "--pool", "0", wrapper=["env", f"DOCKER_HOST=unix://{path}"]) as server:
            server.output("rm", create(server)["name"])
        front.shutdown()
    assert failed and docker.containers() == []


def with_system_socket(path) -> list[str]:
    """The mounts that put `path` in the place of the machine's own engine."""
    return ["mount -n -t tmpfs -o mode=755 tmpfs /run", f"ln -s {path} /run/docker.sock"]


def test_a_user_who_may_not_use_the_systems_engine_gets_their_own(docker):
    closed, runtime = docker.folder() / "closed.sock", docker.folder()
    with socket.socket(socket.AF_UNIX) as system:
        system.bind(str(closed))
        closed.chmod(0o600)
        options = {"env": {"DOCKER_HOST": None, "XDG_RUNTIME_DIR": runtime}}
        options["mounts"] = with_system_socket(closed)
        assert "join the group" in docker.refusal("--", "true", **options)
        (runtime / "docker.sock").symlink_to(docker.engine.socket)
        assert docker.output("--", "echo", "ran", **options) == "ran\n"


def test_the_engine_is_that_of_the_docker_context(docker):
    settings = docker.home / ".docker"

    def cli(*words):
        docker.engine.cli("context", *words, env={"DOCKER_CONFIG": str(settings), "DOCKER_HOST": ""})
        docker.give(settings)

    def run(**variables):
        env = {"DOCKER_HOST": None, **variables}
        done = docker.run("--", "echo", "ran", env=env, mounts=with_system_socket("/run/none"))
        return done.stdout or done.stderr

    cli("create", "mine", "--docker", f"host={docker.engine.url}")
    cli("create", "remote", "--docker", "host=tcp://127.0.0.1:1")
    assert "no engine answers" in run()
    assert run(DOCKER_CONTEXT="mine") == "ran\n"
    cli("use", "mine")
    assert run() == "ran\n"
    assert 'context "remote" is "tcp://127.0.0.1:1"' in run(DOCKER_CONTEXT="remote")
    assert 'no Docker context "gone"' in run(DOCKER_CONTEXT="gone")
    assert "no engine answers" in run(DOCKER_CONTEXT="default")
    assert '"/run/chosen"' in run(DOCKER_CONTEXT="mine", DOCKER_HOST="unix:///run/chosen")
    assert run(DOCKER_CONFIG=settings.rename(docker.home / "moved")) == "ran\n"


def test_what_it_cannot_do_is_refused_by_name(docker):
    assert "cannot limit the disk; use native or gvisor" in docker.refusal("--disk", "1G", "--", "true")
    with Server(docker, "--min-backend", "docker") as server:
        snapshot = Sandbox.create(server, "--backend", "native").snapshot()
        assert "own images and snapshots; use native" in refusal(server, "create", "--from", snapshot)
        context = docker.tree({"Dockerfile": "FROM host\nRUN true\n"})
        built = docker.call(["image", "build", "-t", "x", context], server.env)
        assert built.returncode == 125 and "cannot build" in built.stderr


def test_auto_takes_dockers_image_only_where_arenite_has_none_of_that_name(docker):
    assert restricted(docker, "run", "--image", imported(docker), "--", "echo", "ran").stdout == "ran\n"
    done = restricted(docker, "run", "--image", store(docker, "ours"), "--", "true")
    assert done.returncode == 125 and "cannot build or run Arenite's own images" in done.stderr


def test_a_server_takes_docker_where_namespaces_are_forbidden(docker):
    done = restricted(docker, "serve", "--", "sh", "-c", '"$0" inspect "$("$0" create)"', binary())
    assert json.loads(done.stdout)["backend"] == "docker"
    assert "warning: the native back end is unavailable" in done.stderr


def test_an_image_cannot_put_its_own_program_in_the_agents_place(docker):
    script = file("dev/.arenite-agent", "#!/bin/sh\ntouch /out/ran\n", mode=0o755)
    archive = docker.file("root.tar", busybox_tar(script, folder("a/b"), symlink("a/b/c", "/dev")))
    image, out = docker.engine.import_image(archive, fresh_name(), ["VOLUME /a/b/c"]), docker.folder()
    docker.run("--image", image, "--user", "app", "--mount", f"{out}:/out:rw", "--", "true")
    assert (list(out.iterdir()), docker.leftovers()) == ([], {})


@pytest.mark.parametrize("destination", ["/workspace", "/out"])
def test_the_launch_changes_nothing_in_a_mount(docker, destination):
    links = [symlink("etc/group", "/out/file"), symlink("home/user", "/out/folder")]
    entries = [entry for entry in busybox_entries() if entry[0].name != "etc/group"]
    image = docker.engine.import_image(docker.file("root.tar", tar(*entries, *links)), fresh_name())
    tree = docker.tree({"file": "", "folder/file": ""})
    subprocess.run(["chown", "-R", "0:50", tree], check=True)
    before = state_of(tree)
    docker.run("--image", image, "--user", "user", "--mount", f"{tree}:{destination}:rw", "--", "true")
    assert state_of(tree) == before


def test_accounts_are_read_through_a_link(docker):
    entries = [entry for entry in busybox_entries() if entry[0].name != "etc/passwd"]
    archive = docker.file("root.tar", tar(*entries, file("etc/real", PASSWD), symlink("etc/passwd", "real")))
    image = docker.engine.import_image(archive, fresh_name(), ["USER app"])
    assert docker.output("--image", image, "--", "id", "-u") == "1234\n"


def test_the_kernels_entries_in_proc_are_read_only(docker):
    """Each gets the mode that it has, so a failure here does no harm."""
    same_mode = [f"os.chmod('/proc/{name}', os.stat('/proc/{name}').st_mode)" for name in ("meminfo", "tty")]
    assert probe.inside(docker, *same_mode) == ["EROFS"] * 2


def test_a_mount_has_the_mounts_below_it_and_none_is_writable(docker):
    tree, below = docker.tree({"sub/covered": ""}), docker.tree({"shown": ""})
    mount = f"mount --bind {below} {tree}/sub"
    with Engine() as engine:
        subprocess.run(
            [need("nsenter"), "--mount", f"--target={engine.process.pid}", *mount.split()], check=True
        )
        words = ["--mount", f"{tree}:/data", "--", "sh", "-c", "ls /data/sub; touch /data/sub/new"]
        done = docker.run(*words, env={"DOCKER_HOST": engine.url}, mounts=[mount])
    assert done.stdout == "shown\n" and "Read-only file system" in done.stderr


def test_the_name_of_an_image_of_arenites_own_is_not_pulled(docker):
    assert "one of Arenite's own" in docker.refusal("--image", store(docker, "acme/tool"), "--", "true")
