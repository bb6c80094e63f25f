"""MCP's `copy_in` and `copy_out`, between the real project and a sandbox."""

import os

from harness.mcp_client import on_stdio

CONTENT = bytes(range(256)) * 2000


def offered(agent) -> set[str]:
    return {tool.name for tool in agent.portal.call(agent.client.list_tools).tools if "copy" in tool.name}


def test_a_file_goes_in_as_it_is_now_but_no_secret_and_nothing_from_outside(default_host):
    around = default_host.tree({"p/.env": "A=1", "p/.env.test": "B=2", "p/a": "old", "outside": "private"})
    project = around / "p"
    with on_stdio(default_host, "--project", str(project), "--include-secrets=.env.test") as agent:
        assert offered(agent) == {"copy_in"}
        agent.sh("echo changed > a")
        (project / "a").write_bytes(CONTENT)
        assert agent.says("copy_in", project_path="a") == f"copied 512000 bytes to {project}/a"
        agent.says("copy_in", project_path=str(project / "a"), path="/tmp/b")
        agent.says("copy_in", project_path=".env.test", path="/tmp/c")
        assert agent.sh("cmp a /tmp/b && wc -c < a; cat /tmp/c") == "512000\nB=2"
        (project / "late.key").write_text("key")
        (project / "soft").symlink_to(".env")
        (project / "hard").hardlink_to(project / ".env")
        (project / "up").symlink_to("..")
        os.mkfifo(project / "fifo")
        for words, names in {
            "hidden as a secret": [".env", "./.env", "soft", "hard", "late.key", "up/p/.env"],
            "not a path within the project": ["../outside", str(around / "outside"), "up/outside"],
            "not a file": ["fifo", "."],
            "no such file": ["missing"],
        }.items():
            for name in names:
                assert words in agent.complains("copy_in", project_path=name, path="/tmp/d"), name


def test_a_file_comes_out_only_where_the_user_has_allowed_it(default_host):
    around = default_host.tree({"p/out/old": "mine", "p/out/a.key": "key", "p/src/a": "mine", "other/a": ""})
    project = around / "p"
    (project / "out/link").symlink_to("../src")
    allowed = ["--allow-write", "out", "--allow-write", ".report", "--allow-write", ".git"]
    with on_stdio(default_host, "--project", str(project), *allowed) as agent:
        agent.sh(
            "mkdir out/new; seq 100000 > out/new/made; chmod 6755 out/new/made; truncate -s 2G /tmp/huge"
        )
        assert agent.says("copy_out", path="out/new/made").startswith("copied 588895 bytes to out/new/made")
        made = project / "out/new/made"
        assert (made.read_text().split()[-1], made.stat().st_mode & 0o7777) == ("100000", 0o644)
        for words, names in {
            "has not allowed": ["src/a", "outer", "out/.envrc", "out/.vscode/tasks.json"],
            "never written": [".git/hooks/pre-commit", "out/.GIT/config"],
            "not a path within the project": ["out/../src/a", str(around / "other/a")],
            "is a link": ["out/link", "out/link/a"],
            "hidden as a secret": ["out/a.key"],
            "not a file": ["out/new"],
        }.items():
            for name in names:
                said = agent.complains("copy_out", path="out/new/made", project_path=name, overwrite=True)
                assert words in said, name
        assert "over 1 GiB" in agent.complains("copy_out", path="/tmp/huge", project_path="out/huge")
        assert "set overwrite" in agent.complains("copy_out", path="out/new/made", project_path="out/old")
        assert (project / "out/old").read_text() == "mine"
        agent.says("copy_out", path="out/new/made", project_path="out/old", overwrite=True)
        agent.says("copy_out", path="out/new/made", project_path=".report")
    written = {
        str(it.relative_to(around)) for it in around.rglob("*") if it.is_file() and it.stat().st_size > 9
    }
    assert written == {"p/out/new/made", "p/out/old", "p/.report"}


def test_without_a_project_nothing_is_copied(default_host):
    with on_stdio(default_host) as agent:
        assert offered(agent) == set()
    project = default_host.folder()
    for options, words in [([], "--project"), (["--project", project], "not a path within the project")]:
        done = default_host.call(["mcp", *options, "--allow-write", "../other"])
        assert (done.returncode, words in done.stderr) == (125, True), done.stderr
