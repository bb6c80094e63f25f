"""--mount shows a host folder, read-only unless told otherwise."""

import os

import pytest

from harness import VARIANTS, Ability, Host, probe, variant

pytestmark = pytest.mark.containment


@pytest.fixture
def mounted(host):
    """Tries statements with a mount. Without mounts, asserts the refusal and returns None."""

    def attempt(mount, *statements, options=()):
        if host.can(Ability.MOUNTS):
            return probe.inside(host, *statements, options=("--mount", mount, *options))
        assert "cannot mount folders; use native" in host.refusal("--mount", mount, "--", "true")
        return None

    return attempt


def test_a_mount_is_read_only(host, mounted):
    folder = host.tree({"file": "original"})
    changes = [
        "write('/a/b/file')",
        "write('/a/b/new')",
        "os.remove('/a/b/file')",
        "os.chmod('/a/b/file', 0)",
    ]
    if results := mounted(f"{folder}:/a/b", "assert open('/a/b/file').read() == 'original'", *changes):
        assert results == ["ok"] + ["EROFS"] * 4
    assert [path.read_text() for path in folder.iterdir()] == ["original"]


@pytest.mark.parametrize("user", ["root", "user"])
def test_an_rw_mount_takes_writes(host, mounted, user):
    folder = host.tree({"old": "original"})
    changes = ["write('/data/old')", "os.mkdir('/data/sub')", "write('/data/sub/new')"]
    if results := mounted(f"{folder}:/data:rw", *changes, options=("--user", user)):
        if user == "user" and not host.can(Ability.OWN_IDS):
            # The files show as someone else's, which only root inside may change.
            assert results[0] == "EACCES"
            said = host.run("--mount", f"{folder}:/data:rw", "--user", user, "--", "true").stderr
            assert f"cannot write to {folder}" in said
            return
        assert results == ["ok"] * 3
        assert (folder / "old").read_text() == (folder / "sub/new").read_text() == "x"
        owner = 0 if not host.can(Ability.OWN_IDS) else 65534 if host.is_root and user == "root" else host.uid
        assert (folder / "sub/new").stat().st_uid == owner


@pytest.mark.parametrize("name", ["native-root", "gvisor-root"])
def test_a_user_who_writes_to_roots_folder_gets_no_other_right_of_roots(name):
    # CAP_SETUID, in the form that `setcap` writes.
    capability = "bytes([1, 0, 0, 2, 128] + [0] * 15)"
    with Host(variant(name)) as host:
        folder = host.tree({"others": "original"})
        os.chown(folder / "others", 4321, 4321)
        allowed, *refused = probe.inside(
            host,
            "write('/data/new'); os.chmod('/data/new', 0o755); assert os.getuid() != 0",
            "os.chmod('/data/new', 0o4755)",
            f"os.setxattr('/data/new', 'security.capability', {capability})",
            "os.mknod('/data/null', 0o20666, os.makedev(1, 3))",
            "write('/data/others')",
            "write('/etc/passwd')",
            options=("--mount", f"{folder}:/data:rw", "--user", "user"),
        )
        assert allowed == "ok" and "ok" not in refused
        assert ((folder / "new").stat().st_mode & 0o7777, os.listxattr(folder / "new")) == (0o755, [])


def test_root_writes_to_another_users_folder_as_that_user():
    with Host(VARIANTS[0]) as host:
        folder = host.folder(0o700)
        os.chown(folder, 4321, 4321)
        host.output("--mount", f"{folder}:/data:rw", "--", "touch", "/data/new")
        assert ((folder / "new").stat().st_uid, (folder / "new").stat().st_gid) == (4321, 4321)


def test_the_callers_private_folder_can_be_read(host, mounted):
    folder = host.tree({"file": "private"})
    (folder / "file").chmod(0o600)
    folder.chmod(0o700)
    assert mounted(f"{folder}:/data", "open('/data/file').read()") in (["ok"], None)


@pytest.mark.one_user
def test_one_file_can_be_mounted(host, mounted):
    check = "assert open('/etc/app.conf').read() == 'a'"
    assert mounted(f"{host.file('app.conf', 'a')}:/etc/app.conf", check) in (["ok"], None)


@pytest.mark.one_user
def test_a_mount_can_be_the_workspace_or_lie_in_another(host, mounted):
    outer, inner = host.tree({"a": "", "sub/hidden": ""}), host.tree({"b": ""})
    check = "assert (sorted(os.listdir()), os.listdir('sub')) == (['a', 'sub'], ['b'])"
    assert mounted(f"{inner}:/workspace/sub", check, options=("--mount", f"{outer}:/workspace")) in (
        ["ok"],
        None,
    )


def test_nothing_beside_a_mount_is_reached_through_it(host, mounted):
    parent = host.tree({"shown/file": "", "secret": ""})
    (parent / "shown/absolute").symlink_to(parent / "secret")
    (parent / "shown/relative").symlink_to("../secret")
    names = ["file", "absolute", "relative", "../secret"]
    assert probe.outside(host, *(f"open('{parent}/shown/{name}')" for name in names)) == ["ok"] * 4
    if results := mounted(f"{parent}/shown:/data", *(f"open('/data/{name}')" for name in names)):
        assert results == ["ok"] + ["ENOENT"] * 3


def test_no_set_id_file_is_made_through_an_rw_mount(host, mounted):
    def tries(folder):
        return [
            f"write('{folder}/a'); os.chmod('{folder}/a', 0o755)",
            f"os.chmod('{folder}/a', 0o4755)",
            f"os.fchmod(os.open('{folder}/a', os.O_RDONLY), 0o2755)",
            f"os.open('{folder}/b', os.O_CREAT, 0o4755)",
            f"os.mknod('{folder}/c', 0o104755)",
        ]

    assert probe.outside(host, *tries(host.folder(0o700))) == ["ok"] * 5
    folder = host.folder()
    if results := mounted(f"{folder}:/data:rw", *tries("/data")):
        assert results == ["ok"] + ["EPERM"] * 4
    assert [path for path in folder.iterdir() if path.stat().st_mode & 0o6000] == []


def test_no_device_is_made_through_an_rw_mount(host, mounted):
    tries = ["os.mkfifo('/data/fifo')", "os.mknod('/data/null', 0o20666, os.makedev(1, 3))"]
    assert mounted(f"{host.folder()}:/data:rw", *tries) in (["ok", "EPERM"], None)


def test_a_mount_below_a_read_only_mount_is_read_only_too(host):
    folder, below = host.tree({"sub/covered": ""}), host.tree({"file": "original"})
    mounts = [f"mount --bind {below} {folder}/sub"]
    words = ["--mount", f"{folder}:/data", "--", "touch", "/data/sub/new"]
    done = host.run(*words, mounts=mounts)
    assert ("Read-only file system" if host.can(Ability.MOUNTS) else "cannot mount folders") in done.stderr
    assert [path.name for path in below.iterdir()] == ["file"]


def test_a_folder_with_a_set_id_program_cannot_be_mounted_for_writing(default_host):
    """A write through a shared mapping would keep the bit."""
    folder = default_host.tree({"deep/tool": "original"})
    assert default_host.output("--mount", f"{folder}:/m:rw", "--", "cat", "/m/deep/tool") == "original"
    (folder / "deep/tool").chmod(0o4755)
    assert "deep/tool" in default_host.refusal("--mount", f"{folder}:/m:rw", "--", "true")
    assert default_host.output("--mount", f"{folder}:/m", "--", "cat", "/m/deep/tool") == "original"
