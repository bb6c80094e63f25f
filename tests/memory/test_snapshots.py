"""What a snapshot has beside files, who gets it, and what becomes of memory that cannot be used."""

import os
import sys
from pathlib import Path

import pytest
from e2b_code_interpreter import Sandbox as CodeSandbox

from harness import REPOSITORY, Ability, need, wait_for
from harness.cells import Notebook
from harness.disks import MIB, Sandbox, error_of, layers, listed, refusal
from harness.e2b_sdk import E2b
from harness.mcp_client import over_http
from harness.server import Server, fresh_name
from harness.teams import Member

HAS_X = "'x' in globals()"


def memory_files(server: Server) -> list[Path]:
    return list(server.host.data_dir.glob("images/layers/*/files/contexts/*"))


def test_a_snapshot_has_its_sources_contexts_limits_and_variables(server):
    need(server.host.can(Ability.LIMITS), "cgroups")
    limits = ["--memory", "300M", "--pids", "77"]
    source = Notebook(Sandbox.create(server, "-e", "A=1", "-e", "B=2", "-e", "C=3", "--cpus", "1", *limits))
    source.text("import os; x = 6; os.environ['C'] = 'from a cell'")
    snapshot = source.sandbox.snapshot()
    source.text("x = 7")
    wanted = {name: source.sandbox.inspect()[name] for name in ("memory_bytes", "pids", "cpus", "envs")}
    source.sandbox.do("rm")
    described = server.json("GET", f"/arenite/v1/snapshots/{snapshot}")
    assert described["saved_memory_bytes"] > MIB and described["not_carried"] == [] and "A" not in described

    same = Notebook(Sandbox.create(server, "--from", snapshot))
    assert {name: same.sandbox.inspect()[name] for name in wanted} == wanted and same.text("x") == "6"
    other = Notebook(Sandbox.create(server, "--from", snapshot, "-e", "B=other", "--pids", "88"))
    assert (other.sandbox.inspect()["pids"], other.sandbox.output("echo $A $B $C")) == (88, "1 other 3\n")
    assert other.text("x, *map(os.getenv, 'ABC')") == "(6, '1', 'other', 'from a cell')"
    bare = Notebook(Sandbox.create(server, "--from", snapshot, "--files-only"))
    assert (bare.text(HAS_X), bare.sandbox.output("echo $A")) == ("False", "1\n")

    server.output("snapshot", "rm", snapshot)
    assert Notebook(same.sandbox.fork()).text("x") == "6"


def test_an_image_that_is_made_of_a_snapshot_has_neither_memory_nor_variables(book):
    server = book.server
    book.text("x = 'hush' + 'hush'")
    snapshot = book.sandbox.snapshot()
    server.json("POST", f"/arenite/v1/images/{snapshot}/tag", {"name": "of-snapshot"})
    server.output("image", "share", "of-snapshot")
    red = Member(server)
    for who in (server, red):
        copy = Notebook(Sandbox.create(who, "--image", "of-snapshot"))
        assert (
            copy.text(HAS_X) == "False"
            and copy.sandbox.output("echo $GIVEN; ls -A /dev | grep memory || :") == "\n"
        )
    assert error_of(red, "POST", "sandboxes", {"snapshot": snapshot})[0] == "NOT_FOUND"
    red.delete_all()


@pytest.mark.parametrize("damage", ["one byte", "cut", "removed"])
def test_a_damaged_memory_file_gives_the_files_and_a_message(own_server, damage):
    source = Notebook(Sandbox.create(own_server, "--cold"))
    source.text("x = 1; open('kept', 'w').write('file')")
    snapshot = source.sandbox.snapshot()
    (file,) = memory_files(own_server)
    file.chmod(0o644)
    if damage == "one byte":
        with file.open("r+b") as content:
            os.pwrite(content.fileno(), bytes([os.pread(content.fileno(), 1, MIB)[0] ^ 1]), MIB)
    elif damage == "cut":
        os.truncate(file, MIB)
    else:
        file.unlink()
    done = own_server.call("create", "--from", snapshot)
    answer = Notebook(Sandbox(own_server, done.stdout.strip())).run(f"{HAS_X}, open('kept').read()")
    assert (answer.main["text/plain"], answer.events[0]["restarted"]) == ("(False, 'file')", True)
    assert "damaged or missing" in done.stderr and "damaged or missing" in answer.stderr


def test_memory_that_does_not_suit_the_new_sandbox_gives_the_files_and_a_message(server):
    folder = server.host.tree({"data": "a" * 9000})
    mount = ["--mount", f"{folder}:/mounted"]
    source = Notebook(Sandbox.create(server, *mount))
    source.text("import mmap, os; x = mmap.mmap(os.open('/mounted/data', 0), 0, prot=mmap.PROT_READ)")
    snapshot = source.sandbox.snapshot()

    def complaint(*options: str) -> str:
        done = server.call("create", "--from", snapshot, *options)
        answer = Notebook(Sandbox(server, done.stdout.strip())).run(HAS_X)
        assert answer.main["text/plain"] == str(not done.stderr), done.stderr
        return done.stderr

    assert complaint(*mount) == ""
    assert "/mounted/data cannot be opened" in complaint()
    assert "it ran as another user" in complaint(*mount, "--user", "root")
    (folder / "data").write_text("b" * 9000)
    assert "/mounted/data has changed" in complaint(*mount)
    server.delete_all()


def test_a_context_that_ran_as_root_is_restored_only_with_sudo(server):
    source = Notebook(Sandbox.create(server, "--sudo"))
    source.text("import os; x = 1")
    snapshot = source.sandbox.snapshot()
    assert Notebook(Sandbox.create(server, "--from", snapshot, "--sudo")).text("x, os.getuid()") == "(1, 0)"
    answer = Notebook(Sandbox.create(server, "--from", snapshot)).run("import os; os.getuid() > 0")
    assert answer.main["text/plain"] == "True" and "it ran as root" in answer.stderr


def test_a_context_that_fills_most_of_its_memory_limit_is_saved(server):
    source = Notebook(Sandbox.create(server, "--memory", "256M"))
    source.text(f"x = b'x' * {170 * MIB}")
    copy = Notebook(source.sandbox.fork())
    assert [notebook.text("x.count(b'x') >> 20") for notebook in (source, copy)] == ["170", "170"]


def test_memory_counts_against_the_disk_limit_and_the_quota(own_server):
    red = Member(own_server)
    source = Notebook(Sandbox.create(red, "--disk", "64M", "--cold"))
    source.text(f"import os; x = os.urandom({30 * MIB})")
    before = red.used()["disk_bytes"]
    snapshot = source.sandbox.snapshot()
    assert red.used()["disk_bytes"] - before > 30 * MIB
    red.output("snapshot", "rm", snapshot)

    red.set_quota(disk_bytes=before + 10 * MIB)
    for command in (["snapshot", "create", source.sandbox.name, "big"], ["suspend", source.sandbox.name]):
        assert "quota" in refusal(red, *command)
    red.set_quota(disk_bytes=1 << 40)
    source.sandbox.output("head -c 40M /dev/zero > /tmp/large")
    for verb in ("fork", "suspend"):
        assert "that its disk limit leaves" in refusal(red, verb, source.sandbox.name)
    assert (listed(red, "snapshot"), source.text("len(x)")) == ([], str(30 * MIB))
    red.output("fork", source.sandbox.name, "--files-only")
    red.delete_all()
    wait_for(lambda: layers(own_server.host) == set(), "the layers to go")


def test_e2b_forks_and_snapshots_have_memory_by_default(server):
    with E2b(server) as e2b:
        source = e2b.create(kind=CodeSandbox, envs={"A": "1"})
        source.run_code("import os; x = 6")
        look = "x, os.environ['A'], os.environ['E2B_SANDBOX_ID']"
        (fork,) = source.fork()
        copy = e2b.create(source.create_snapshot().snapshot_id, kind=CodeSandbox)
        for sandbox in (source, fork, copy):
            execution = sandbox.run_code(look)
            assert (execution.text, execution.logs.stderr) == (f"(6, '1', '{sandbox.sandbox_id}')", [])

        source.commands.run("sleep 600", background=True)
        for memory, lost in [(True, ["the process `sleep 600`"]), (False, [])]:
            _, (made,) = e2b.raw("POST", f"/sandboxes/{source.sandbox_id}/fork", {"memory": memory})
            assert made["notCarried"] == lost
            assert CodeSandbox.connect(made["sandbox"]["sandboxID"]).run_code(HAS_X).text == str(memory)


def test_mcp_forks_and_snapshots_have_memory_by_default(server):
    with over_http(server, "legacy") as agent:
        agent.says("run_code", code="import threading; x = 6; threading.Timer(600, int).start()")
        answer = agent.says("fork_sandbox")
        assert "not carried over: in the context" in answer
        assert "42" in agent.says("run_code", code="x * 7", sandbox=answer.split()[1].rstrip(";"))
        for files_only in (False, True):
            name = fresh_name()
            agent.says("snapshot_sandbox", name="saved", files_only=files_only)
            agent.says("create_sandbox", name=name, snapshot="saved")
            assert str(not files_only) in agent.says("run_code", code=HAS_X, sandbox=name)
    wait_for(lambda: not any(name.startswith("mcp-") for name in listed(server)), "the session to be cleared")


def test_the_tree_search_example_finds_the_steps_and_deletes_its_sandboxes(own_server):
    example = REPOSITORY / "examples/e2b/python/tree_search.py"
    done = own_server.host.outside([sys.executable, example], own_server.env)
    assert (done.returncode, done.stderr, listed(own_server)) == (0, "", [])
    assert done.stdout.endswith("error 0.08 after: drop missing, drop spikes, remove drift\n"), done.stdout
