"""Which files outlive a stop, and that the end of a server is no stop."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Host, Nap, Variant, need, processes, wait_for
from harness.box import Box
from harness.images import busybox, file, folder, layer, store
from harness.server import Server, fresh_name
from harness.teams import SANDBOXES, complaint, create, sh

WRITE = 'echo home > ~/note; echo other > "${TMPDIR:-/tmp}/note"'
READ = 'cat ~/note "${TMPDIR:-/tmp}/note" 2> /dev/null || true'
LEFT = {"all": "home\nother\n", "home": "home\n", "nothing": ""}


def details(server: Server, name: str) -> dict:
    return json.loads(server.output("inspect", name))


@pytest.mark.also_on("native-user", "process-user", "gvisor-root", "docker-user")
def test_a_stop_keeps_every_file_unless_the_creator_says_otherwise(any_server):
    for keep, options in [("all", []), ("home", ["--keep", "home"]), ("nothing", ["--keep=Nothing"])]:
        name = any_server.output("create", *options).strip()
        sh(any_server, name, WRITE)
        any_server.output("stop", name)
        found = details(any_server, name)
        assert (found["state"], found["keep"], found["persistent"]) == ("stopped", keep, keep != "nothing")
        assert sh(any_server, name, READ) == LEFT[keep]


def test_a_wrong_choice_of_what_to_keep_is_refused(server):
    assert "choose all, home or nothing" in complaint(server, "create", "--keep", "some")
    status, _, answer = server.request("POST", SANDBOXES, {"keep": "some"})
    assert status == 400 and b"keep" in answer


def test_each_dialect_has_its_own_default(server, sdk, e2b, box):
    for name, keep in [(sdk.create().id, "all"), (e2b.create().sandbox_id, "all"), (box.id, "home")]:
        sh(server, name, WRITE)
        server.output("stop", name)
        assert (details(server, name)["keep"], sh(server, name, READ)) == (keep, LEFT[keep])


def test_an_idle_stop_keeps_what_a_stop_does(server):
    names = {keep: create(server, keep=keep, idle_timeout="0.5s")["name"] for keep in ("all", "home")}
    for name in names.values():
        sh(server, name, WRITE)
    for keep, name in names.items():
        wait_for(lambda name=name: server.state(name) == "stopped")
        assert sh(server, name, READ) == LEFT[keep]
        server.output("rm", name)


@pytest.mark.parametrize("ending", ["shutdown", "reboot"])
def test_the_end_of_the_server_clears_nothing_for_anyone(own_server, ending):
    server = own_server
    made = {keep: create(server, keep=keep) for keep in LEFT}
    made["paused"] = create(server, keep="nothing")
    made["databricks"] = details(server, Box.create(server.client().sandbox).id)
    for sandbox in made.values():
        sh(server, sandbox["name"], WRITE)
    server.output("pause", made["paused"]["name"])
    if ending == "shutdown":
        assert server.end() == 0
    else:
        # In cgroup v1 a frozen process does not die.
        server.output("resume", made["paused"]["name"])
        agents = [server.host.agent(sandbox["id"]) for sandbox in made.values()]
        server.end(signal.SIGKILL)
        for agent in agents:
            os.kill(agent, signal.SIGKILL)
        wait_for(lambda: not any(map(processes.command_line, agents)))
    server.start()
    server.output("snapshot", "create", made["nothing"]["name"], "of-all")
    assert sh(server, create(server, snapshot="of-all")["name"], READ) == LEFT["all"]
    # The first stop that someone asks for is a stop, even of a sandbox that is not running.
    server.output("stop", made["home"]["name"])
    for kind, sandbox in made.items():
        assert server.state(sandbox["name"]) == "stopped"
        assert sh(server, sandbox["name"], READ) == LEFT["home" if kind == "home" else "all"], kind


def test_an_images_working_folder_keeps_its_edits_and_deletions():
    image = busybox(layer(folder("app"), file("app/edited", "old\n"), file("app/gone")), WorkingDir="/app")
    with Host(Variant.of_caller()) as host:
        store(host, "app", image)
        with Server(host) as server:
            name = create(server, image="app")["name"]
            sh(server, name, "echo new > edited; rm gone; mkdir -p /var/lib/db; echo row > /var/lib/db/t")
            server.end()
            server.start()
            assert sh(server, name, "ls; cat edited /var/lib/db/t") == "edited\nnew\nrow\n"
            server.output("stop", name)
            fork = server.output("fork", name).strip()
            for one in (name, fork):
                assert sh(server, one, "ls; cat edited /var/lib/db/t") == "edited\nnew\nrow\n"


def test_a_sandbox_that_stopped_with_a_full_disk_starts_and_can_delete(server):
    name = create(server, disk_bytes=16 << 20)["name"]
    server.call("exec", name, "--", "sh", "-c", "head -c 64M /dev/zero > /tmp/big")
    server.output("stop", name)
    assert sh(server, name, "test -s /tmp/big; rm /tmp/big; echo gone") == "gone\n"
    wait_for(lambda: server.call("exec", name, "--", "sh", "-c", "echo a > /tmp/a").returncode == 0)
    server.output("rm", name)


@pytest.mark.every_backend
@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.one_example
def test_a_stop_lets_programs_save_their_work(server, paused):
    name, nap = create(server)["name"], Nap()
    program = f"trap 'sleep 0.3; echo saved >> ~/log; exit' TERM; {nap} & wait"
    server.output("exec", "-d", name, "--", "sh", "-c", program)
    server.output("exec", name, "--", "sh", "-c", 'setsid sh -c "$0" &> /dev/null &', program)
    wait_for(lambda: nap.count() == 2)
    if paused:
        server.output("pause", name)
    server.output("stop", name)
    assert sh(server, name, "cat ~/log") == "saved\nsaved\n"
    server.output("rm", name)


def test_a_command_that_exits_well_at_a_stop_does_not_pass_for_a_success(server):
    name, nap = create(server)["name"], Nap()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(
            server.call, "exec", name, "--", "sh", "-c", f"trap 'exit 0' TERM; {nap} & wait"
        )
        wait_for(nap.count)
        server.output("stop", name)
    assert running.result().returncode == 125 and "stopped" in running.result().stderr
    server.output("rm", name)


def test_an_interactive_shell_is_hung_up_on_and_saves_its_history(server):
    name, nap = create(server)["name"], Nap()
    with server.host.running(["exec", "-it", name, "--", "bash", "-i"], stdin=subprocess.PIPE) as shell:
        shell.stdin.write(f"{nap}\n".encode())
        shell.stdin.flush()
        wait_for(nap.count)
        server.output("stop", name)
    assert str(nap) in sh(server, name, "cat ~/.bash_history")
    server.output("rm", name)


def test_clients_and_the_next_server_wait_for_a_slow_shutdown_and_say_why(own_server):
    server, host, nap = own_server, own_server.host, Nap()
    name = create(server)["name"]
    server.output("exec", "-d", name, "--", "sh", "-c", f"trap '' TERM; echo kept > /tmp/note; {nap}")
    wait_for(nap.count)
    old, read = server.process, ["exec", name, "--", "cat", "/tmp/note"]
    old.terminate()
    wait_for(lambda: server.request("GET", "/healthz")[0] == 503)
    with ThreadPoolExecutor() as pool:
        remote = {"ARENITE_URL": server.url, "ARENITE_TOKEN": server.token}
        clients = [pool.submit(host.call, read, env) for env in (None, remote)]
        server.start()
    assert old.wait() == 0 and not nap.count()
    for client in clients:
        assert client.result().stdout == "kept\n" and "is shutting down" in client.result().stderr
    log = server.log.read_text()
    assert "stopping the sandboxes" in log and "still shutting down; waiting for it" in log


def test_only_the_overlays_of_kept_files_honour_fsync(server):
    """scripts/vm/power-cut shows what follows from it."""
    name, overlays = create(server)["name"], ["grep", " overlay ", "/proc/mounts"]
    kept = server.output("exec", name, "--", *overlays)
    assert kept and "volatile" not in kept
    assert "volatile" in server.host.output("--", *overlays)
    server.output("rm", name)


def test_neither_a_stop_nor_a_snapshot_syncs_the_whole_disk(own_server):
    server, name = own_server, create(own_server)["name"]
    sh(server, name, WRITE)
    trace = server.host.folder() / "trace"
    strace = [need("strace"), "-fyo", trace, "-e", "trace=fsync,syncfs,sync", "-p", str(server.process.pid)]
    with subprocess.Popen(strace, stderr=subprocess.PIPE, text=True) as tracer:
        assert "attached" in tracer.stderr.readline()
        server.output("snapshot", "create", name, fresh_name())
        server.output("stop", name)
        tracer.terminate()
    calls = trace.read_text()
    assert "syncfs(" not in calls and " sync(" not in calls
    assert calls.count("/tmp/note>") == 2 and calls.count("note>") == 4
