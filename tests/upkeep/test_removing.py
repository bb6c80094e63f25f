"""Deleting a workspace, and a whole data folder."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import images, wait_for
from harness.disks import Sandbox, refusal
from harness.server import Server
from harness.teams import SANDBOXES, Member, create, names, sh


def test_a_deleted_workspace_leaves_nothing_for_the_next_of_its_name(own_server):
    server, host = own_server, own_server.host
    red, blue = Member(server, "red", sandboxes=5), Member(server, "blue")
    for who in (red, blue):
        create(who, "box")
    sh(red, "box", "echo private > note")
    red.output("snapshot", "create", "box", "saved")
    red.output("image", "import", host.file("root.tar", images.tar(images.file("note"))), "theirs")

    assert "(sandboxes: 1, snapshots: 1, images: 1" in refusal(server, "workspace", "rm", "red")
    assert "only the server's owner" in refusal(blue, "workspace", "rm", "red", "--force")
    assert "cannot be deleted" in refusal(server, "workspace", "rm", "default", "--force")
    assert "not found" in refusal(server, "workspace", "rm", "green")
    assert sh(red, "box", "cat note") == "private\n"

    assert server.output("workspace", "rm", "red", "--force") == "red\n"
    assert red.request("GET", SANDBOXES)[0] == 401
    wait_for(lambda: not images.layers(host), "its layers to go")
    assert len(list(host.data_dir.glob("sandboxes/*"))) == 1 and sh(blue, "box", "echo on") == "on\n"
    assert names(server, "workspaces") == ["blue", "default"]
    server.crash_and_restart()
    assert names(server, "workspaces") == ["blue", "default"] and red.request("GET", SANDBOXES)[0] == 401

    heir = Member(server, "red")
    assert (names(heir), names(heir, "snapshots"), names(heir, "images")) == ([], [], ["host"])
    (own,) = heir.json("GET", "/arenite/v1/workspaces")["workspaces"]
    assert not any(own["quota"].values()) and not any(own["used"].values())
    assert server.output("workspace", "rm", "red") == "red\n"
    blue.delete_all()


def test_creates_that_race_with_the_delete_of_their_workspace_leave_nothing(own_server):
    red = Member(own_server, "red")

    def create_until_refused() -> None:
        try:
            while red.request("POST", SANDBOXES, {})[0] == 200:
                pass
        except OSError:
            pass

    with ThreadPoolExecutor() as pool:
        creators = [pool.submit(create_until_refused) for _ in range(3)]
        wait_for(lambda: names(red))
        own_server.output("workspace", "rm", "red", "--force")
        for creator in creators:
            creator.result()
    assert names(Member(own_server, "red")) == []
    wait_for(lambda: not list(own_server.host.data_dir.glob("sandboxes/*")))


@pytest.mark.also_on("native-delegated", "docker-user")
def test_a_data_folder_goes_with_its_sandboxes_whatever_ids_own_their_files(fresh_host):
    host, folder = fresh_host, fresh_host.data_dir
    server = Server(host, "--pool", "0")
    server.start()
    try:
        box = Sandbox.create(server)
        script = "mkdir -p closed/in; touch closed/in/file; chown -R 7:7 closed; chmod 700 closed"
        server.output("exec", "-u", "root", box.name, "--", "sh", "-ec", f"cd {box.output('pwd')}{script}")
        box.detach("sleep", "300")
        assert "a server is running" in images.refusal(host, "remove-data", folder, "--yes")
    finally:
        server.end(signal.SIGKILL)
    if not host.is_root:
        assert host.outside(["rm", "-rf", *folder.glob("sandboxes/*/home/closed")]).returncode != 0
    assert "add --yes" in images.refusal(host, "remove-data", folder)
    assert host.processes()

    images.succeed(host, "remove-data", folder, "--yes")
    assert not folder.exists() or list(folder.iterdir()) == []
    wait_for(lambda: not host.leftovers(), "all that the sandbox had to go")


def test_only_what_is_arenites_is_removed_and_not_under_a_running_job(own_host):
    host, other = own_host, own_host.tree({"images/photo.png": "mine", "format": "A4"})
    assert "not a data folder" in images.refusal(host, "remove-data", other, "--yes")
    assert (other / "images/photo.png").exists()

    (host.data_dir / "notes.txt").write_text("mine")
    with host.running(["run", "--", "sh", "-c", "echo; sleep 300"]) as job:
        job.stdout.readline()
        assert "still using" in images.refusal(host, "remove-data", host.data_dir, "--yes")
    assert "notes.txt" in images.succeed(host, "remove-data", host.data_dir, "--yes").stderr
    assert [path.name for path in host.data_dir.iterdir()] == ["notes.txt"]
