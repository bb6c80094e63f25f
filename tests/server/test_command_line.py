"""The commands that work against a running server."""

import contextlib
import json
import os
import signal
import subprocess
import termios

import pytest
from databricks.sdk import errors

from harness import Ability, Nap, need, wait_for
from harness.box import HOME, Box
from harness.processes import processes_with
from harness.server import fresh_name
from harness.terminal import Terminal


def commands(server, box) -> dict[str, dict]:
    return {found["command_id"]: found for found in json.loads(server.output("ps", "--json", box.id))}


def test_a_sandbox_made_here_is_the_one_that_the_sdk_sees(server, api):
    name = fresh_name()
    assert (
        server.output("create", name, "--env", "A=1", "-e", "LANG", "--idle-timeout", "1h30m") == f"{name}\n"
    )
    box = Box(api, f"sandboxes/{name}")
    assert api.get_sandbox(box.name).spec.compute.inactivity_timeout.seconds == 5400
    assert box.output("echo $A") == server.output("exec", name, "--", "sh", "-c", "echo $A") == "1\n"
    assert server.output("exec", "-t", name, "printenv", "A") == "1\r\n"
    assert server.output("exec", "--env", "A=2", name, "printenv", "A") == "2\n"
    for verb, state in [("stop", "stopped"), ("start", "running")]:
        assert server.output(verb, name) == f"{name}\n"
        assert [name, state] in [line.split()[:2] for line in server.output("ls").splitlines()]
        assert json.loads(server.output("inspect", name))["state"] == state
    assert box.output("echo $A") == "1\n"
    unnamed = server.output("create").strip()
    assert unnamed in [found["name"] for found in json.loads(server.output("ls", "--json"))]
    partly = server.call("rm", name, "nowhere", "..", unnamed)
    assert (partly.returncode, partly.stdout.split(), partly.stderr.count("not found")) == (
        125,
        [name, unnamed],
        2,
    )
    assert server.call("rm", "-f", name).returncode == 0


@pytest.mark.also_on("native-user")
def test_ls_shows_a_memory_limit_only_where_it_is_enforced(any_server):
    any_server.output("create", "box")
    row = dict(zip(*map(str.split, any_server.output("ls").splitlines()), strict=False))
    assert (row["MEMORY"] != "all") == any_server.host.can(Ability.LIMITS), row


def test_inspect_shows_usage(server, box):
    need(server.host.can(Ability.LIMITS), "cgroups")
    box.output("head -c 30M /dev/zero > /dev/shm/held")
    server.output("exec", "-d", box.id, "sleep", "300")
    usage = json.loads(server.output("inspect", "--json", box.id))["usage"]
    assert 30 << 20 <= usage["memory_bytes"] <= usage["peak_memory_bytes"] < 100 << 20
    assert (usage["running_commands"], usage["oom_kills"], usage["cpu_ms"] > 0) == (1, 0, True)
    with_agent = None if server.host.can(Ability.OWN_KERNEL) else 3
    assert usage["pids"] == (1 if server.host.can(Ability.AGENTS_OWN_LIMITS) else with_agent)


def test_exec_has_the_exit_codes_and_the_report_of_run(server, box):
    def code(*args) -> int:
        return server.call("exec", *args).returncode

    assert code(box.id, "--", "sh", "-c", "exit 3") == 3
    assert code("--timeout", "200ms", box.id, "--", "sleep", "300") == 124
    assert (code("nowhere", "--", "true"), code(box.id)) == (125, 125)
    assert (code(box.id, "/etc/passwd"), code("-w", "/nowhere", box.id, "true")) == (126, 126)
    assert (code(box.id, "no-such-program"), code(box.id, "sh", "-c", "kill -9 $$")) == (127, 137)
    report = json.loads(
        server.output("exec", "--json", "--workdir", "/tmp", box.id, "sh", "-c", "pwd; echo e >&2")
    )
    assert set(report) >= set(server.host.report("--", "true")) - {"returncode", "changed_files"}
    assert [report[key] for key in ("status", "stdout", "stderr", "backend")] == [
        "completed",
        "/tmp\n",
        "e\n",
        server.host.backend,
    ]


def test_exec_passes_stdin_only_when_asked(server, box):
    content = os.urandom(3 << 20)
    assert server.output("exec", "-i", box.id, "--", "cat", input=content, text=False) == content
    assert server.output("exec", box.id, "--", "cat", input="unread") == ""
    assert server.output("exec", "-i", box.id, "--", "head", "-c1", input=bytes(9 << 20), text=False) == b"\0"


def test_ctrl_c_and_a_closed_stdout_reach_the_program(server, box):
    script = "trap 'echo caught; exit 9' INT; echo ready; while :; do sleep 0.05; done"
    by_name = {"ARENITE_URL": f"http://localhost:{server.port}", "ARENITE_TOKEN": server.token}
    with server.host.running(["exec", box.id, "sh", "-c", script], env=by_name) as client:
        assert client.stdout.readline() == b"ready\n"
        client.send_signal(signal.SIGINT)
        assert (client.stdout.read(), client.wait(60)) == (b"caught\n", 9)
    with server.host.running(["exec", "--timeout", "100", box.id, "yes"]) as client:
        assert client.stdout.readline() == b"y\n"
        client.stdout.close()
        assert client.wait(60) == 128 + signal.SIGPIPE


def test_a_detached_command_is_listed_read_followed_and_killed(server, box):
    nap = Nap()
    job = f"(trap '' HUP; exec setsid {nap})"
    script = f"trap 'echo hup' HUP; echo one; echo err >&2; {job} & while :; do wait; done"
    started = server.output("exec", "-d", box.id, "--", "sh", "-c", script).strip()
    wait_for(nap.count)
    logs = server.call("logs", box.id, started)
    assert (logs.stdout, logs.stderr, logs.returncode) == ("one\n", "err\n", 0)
    assert server.output("ps", box.id).splitlines()[1].split()[0:3:2] == [started, "running"]
    with server.host.running(["logs", "-f", box.id, started]) as follower:
        server.output("kill", "-s", "sighup", box.id, started)
        assert [follower.stdout.readline() for _ in range(2)] == [b"one\n", b"hup\n"]
        server.output("kill", box.id, started)
        assert follower.wait(60) == 0
    assert (nap.count(), commands(server, box)[started]["result"]["signal"]) == (0, 9)
    for args, words in [
        (["kill", box.id, started], "has ended"),
        (["logs", box.id, "nothing"], "no such command"),
        (["exec", "-d", box.id, "no-such-program"], "no such program"),
    ]:
        done = server.call(*args)
        assert (done.returncode, words in done.stderr) == (125, True), done.stderr


def test_a_listing_cannot_steer_the_terminal(server, box):
    box.run("true '\x1b[2J\n'")
    assert r"true '\u{1b}[2J\n'" in server.output("ps", box.id)


def test_a_command_that_dies_in_a_pause_is_seen_to_have_ended(server, box):
    nap = Nap()
    started = server.output("exec", "-d", box.id, *nap.command.split()).strip()
    [pid] = processes_with(nap.command)
    server.output("pause", box.id)
    os.kill(pid, signal.SIGKILL)
    server.output("resume", box.id)
    wait_for(lambda: commands(server, box)[started]["finished"])


@pytest.mark.one_user
def test_a_pause_holds_processes_and_their_timeouts_on_every_back_end(any_server):
    server, api = any_server, any_server.client().sandbox
    box = Box.create(api)
    beats = next(server.host.data_dir.glob("sandboxes/*/home")) / "beats"
    beat = "while :; do echo >> beats; sleep 0.02; done"
    started = server.output("exec", "-d", "--timeout", "4s", box.id, "sh", "-c", beat).strip()
    wait_for(beats.exists)
    server.output("pause", box.id)
    held = beats.stat().st_size
    with pytest.raises(errors.InvalidState, match="resume"):
        box.run("true")
    assert "is paused" in server.call("pause", box.id).stderr
    Box.create(api).output("sleep 4.5")
    assert (beats.stat().st_size, commands(server, box)[started]["finished"]) == (held, False)
    server.output("resume", box.id)
    wait_for(lambda: commands(server, box)[started]["finished"])
    assert (beats.stat().st_size > held, commands(server, box)[started]["result"]["status"]) == (
        True,
        "timed_out",
    )
    nap = Nap()
    box.output(f"{nap} &")
    wait_for(nap.count)
    server.output("pause", box.id)
    server.output("rm", box.id)
    assert not nap.count()


def test_the_shell_is_raw_follows_the_window_and_restores_the_terminal(server, box):
    with contextlib.closing(Terminal(server.host, "shell", box.id)) as terminal:
        wait_for(lambda: terminal.shows("sandbox-agent@arenite:~$"))
        assert not termios.tcgetattr(terminal.theirs)[3] & (termios.ECHO | termios.ICANON)
        terminal.type("stty size\r", "33 111")
        terminal.resize(40, 90)
        terminal.type("until stty size | grep 90; do sleep 0.02; done\r", "40 90")
        terminal.type("sh -c 'echo nap$?; exec sleep 300'\r", "nap0")
        terminal.type("\x03", "~$")
        terminal.type("exit 5\r", "logout")
        assert terminal.process.wait(60) == 5
        assert termios.tcgetattr(terminal.theirs) == terminal.modes
    assert server.output("shell", box.id, input="echo piped") == "piped\n"


def test_a_folder_goes_in_and_comes_back_the_same(server, box):
    source = server.host.tree(
        {"p/run é.sh": "#!/bin/sh\necho ran", "p/sub/big": os.urandom(1 << 20), "p/none": ""}
    )
    (source / "p/run é.sh").chmod(0o755)
    (source / "p/empty").mkdir()
    (source / "p/sub/link").symlink_to("../none")
    server.output("cp", source / "p", f"{box.id}:")
    assert box.output("'p/run é.sh'; stat -c %U p/sub/big") == "ran\nsandbox-agent\n"
    back = server.host.folder()
    server.output("cp", f"{box.id}:{HOME}/p", back)

    def listing(folder) -> list[str]:
        find = ["find", folder, "-type", "f", "-printf", "%P %m %T@\n", "-o", "-printf", "%P %y %l\n"]
        return sorted(subprocess.check_output(find, text=True).splitlines())

    assert listing(back) == listing(source)
    assert (back / "p/sub/big").read_bytes() == (source / "p/sub/big").read_bytes()


def test_cp_places_things_as_docker_does(server, box):
    here = server.host.tree({"d/f": "1", "g": "2"})
    for source, destination in [
        ("d", "new"),
        ("d", "new"),
        ("d/.", "content"),
        ("g", "named"),
        ("g", "made/"),
    ]:
        server.output("cp", source, f"{box.id}:{destination}", cwd=here)
    assert box.output("find * -type f | sort").split() == ["content/f", "made/g", "named", "new/d/f", "new/f"]
    out = server.host.folder()
    for source, destination in [("named", "."), ("named", "other"), ("new/d", "copy"), ("made/.", ".")]:
        server.output("cp", f"{box.id}:{source}", destination, cwd=out)
    assert sorted(str(path.relative_to(out)) for path in out.rglob("*")) == [
        "copy",
        "copy/f",
        "g",
        "named",
        "other",
    ]
    os.mkfifo(out / "fifo")
    for args, words in [
        (["a", "b"], "NAME:PATH"),
        (["missing", f"{box.id}:"], "missing"),
        ([f"{box.id}:missing", "."], "missing"),
        ([f"{box.id}:named", "fifo"], "not a file"),
    ]:
        done = server.call("cp", *args, cwd=out)
        assert (done.returncode, words in done.stderr) == (125, True), done.stderr


def test_cp_brings_out_no_trap(server, box):
    box.output(
        "mkdir d; cd d; touch tool; chmod 6755 tool; ln -s /etc/passwd out; ln -s ../.. up; mkfifo fifo"
    )
    out = server.host.folder()
    done = server.call("cp", f"{box.id}:d", out)
    assert (done.returncode, done.stderr.count("was left out")) == (0, 3)
    assert {path.name: path.stat().st_mode & 0o7777 for path in (out / "d").iterdir()} == {"tool": 0o755}


def test_cp_shows_progress_only_on_a_terminal(server, box):
    source = server.host.file("big", bytes(8 << 20))
    assert server.call("cp", source, f"{box.id}:").stderr == ""
    with contextlib.closing(Terminal(server.host, "cp", f"{box.id}:big", source)) as terminal:
        wait_for(lambda: terminal.shows("/8.00 MiB"))
        assert terminal.process.wait(60) == 0


def test_completions_know_the_commands_and_their_options(default_host):
    script = default_host.call(["completions", "bash"]).stdout
    complete = (
        script
        + '\nCOMP_WORDS=(arenite exec --work); COMP_CWORD=2; _arenite arenite --work exec; echo "$COMPREPLY"'
    )
    assert default_host.outside(["bash"], input=complete).stdout == "--workdir\n"


def test_unread_logs_do_not_hold_a_command_up(server, box):
    script = (
        "head -c 8M /dev/zero; touch first; until [ -e go ]; do sleep 0.05; done; seq 100000; touch second"
    )
    started = server.output("exec", "-d", box.id, "sh", "-c", script).strip()
    wait_for(lambda: box.output("ls") == "first\n")
    with server.host.running(["logs", box.id, started]) as pager:
        assert pager.stdout.read(1) == b"\0"
        box.output("touch go")
        wait_for(lambda: "second" in box.output("ls"))


def test_one_odd_entry_does_not_cost_cp_the_others(server, box):
    box.output(r"""mkdir -p d/b; cd d; touch "$(printf 'a\377')" b/inner c z; chmod 0 b c""")
    out = server.host.folder()
    done = server.call("cp", f"{box.id}:d/.", out)
    assert (done.returncode, done.stderr.count("warning")) == (125, 2), done.stderr
    assert sorted(path.name for path in out.iterdir()) == ["a\udcff", "b", "z"]
