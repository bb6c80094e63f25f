"""What a program sees in an image: the layers' files, and the image's settings."""

import subprocess
import tarfile
from pathlib import Path

import pytest

from harness import VARIANTS, Ability, Host, need
from harness.images import (
    MTIME,
    PASSWD,
    Image,
    busybox,
    busybox_tar,
    debian_tar,
    entry,
    file,
    folder,
    hard_link,
    layer,
    shell,
    store,
    succeed,
    symlink,
)


@pytest.mark.containment
def test_the_root_is_the_image_and_has_nothing_of_the_hosts(native):
    assert shell(native, "base", "id -u; echo $HOME; pwd; ls -A") == "0\n/root\n/workspace\n"
    assert shell(native, "base", "which python3 bash || echo none; ls /usr/lib /lib || true") == "none\n"
    assert shell(native, "base", "head -c 3 /dev/zero | wc -c; cat /proc/self/comm") == "3\ncat\n"
    assert native.run("--image", "base", "--", "python3").returncode == 127
    assert "python" in native.run("--image", "base", "-c", "print(1)").stderr


@pytest.mark.containment
def test_a_run_changes_nothing_of_the_image(native):
    shell(
        native,
        "base",
        "rm /bin/vi; echo x > /etc/group; touch /new ~/new; chmod 700 /bin/busybox; rm -r /home",
    )
    script = "ls -d /bin/vi /home/app /new ~/new || true; head -1 /etc/group; stat -c %a /bin/busybox"
    assert shell(native, "base", script) == "/bin/vi\n/home/app\nroot:x:0:\n755\n"
    assert native.leftovers() == {}


@pytest.mark.also_on("native-user", "gvisor-root")
def test_whiteouts_and_opaque_folders_hide_only_what_lies_below(native):
    names = [
        "gone",
        "kept",
        "tree/a/b",
        "opaque/old",
        "opaque/sub/old",
        "again/old",
        "to-file/x",
        "to-folder",
    ]
    upper = [
        *(file(f"t/{name}") for name in (".wh.gone", ".wh.tree", ".wh.never-there")),
        *(file(f"t/opaque/{name}") for name in ("before", "sub/new", ".wh..wh..opq", "after")),
        *(file(f"t/{name}") for name in (".wh.again", "again/new", "same", ".wh.same")),
        *(file("t/to-file"), folder("t/to-folder"), file("t/to-folder/x")),
    ]
    layers = [layer(*(file(f"t/{name}") for name in names)), layer(*upper), layer(file("t/tree/later"))]
    found = shell(native, store(native, "hiding", busybox(*layers)), "cd /t; find * .[!.]* ! -type d || true")
    assert sorted(found.split()) == [
        *("again/new", "kept", "opaque/after", "opaque/before", "opaque/sub/new"),
        *("same", "to-file", "to-folder/x", "tree/later"),
    ]


@pytest.mark.also_on("native-user")
def test_a_whiteout_in_a_folder_of_its_own_layer_is_not_listed(native):
    store(native, "lone", busybox(layer(folder("lone"), file("lone/.wh.nothing"), file("lone/file"))))
    assert shell(native, "lone", "ls -A /lone 2>&1") == "file\n"


@pytest.mark.also_on("native-user")
def test_hard_links_hold_within_a_layer_and_to_a_lower_one(native):
    lower = layer(file("a", "one ", mode=0o750), hard_link("b", "a", mode=0o750))
    store(native, "hard", busybox(lower, layer(hard_link("c", "a", mode=0o750), file(".wh.a"))))
    assert shell(native, "hard", "cat /b /c; stat -c %a /c; test ! -e /a") == "one one 750\n"
    store(native, "hard", busybox(lower))
    assert shell(native, "hard", "test /a -ef /b; stat -c %h /a") == "2\n"


def test_modes_times_and_owners_hold(native):
    entries = [
        folder("m", 0o2750, uid=12, gid=34),
        file("m/set-id", "x", mode=0o6711, uid=1234, gid=50),
        file("m/closed", "x", mode=0, uid=65534, gid=65534),
        symlink("m/link", "set-id", uid=5, gid=6),
        entry("m/pipe", tarfile.FIFOTYPE, mode=0o640),
        folder("m/fixed", 0o555),
        file("m/fixed/file", mode=0o444),
    ]
    store(native, "modes", busybox(layer(*entries)))
    names = " ".join(f"/{info.name}" for info, _ in entries)
    assert shell(native, "modes", f"stat -c '%a %Y %u:%g' {names}").splitlines() == [
        f"{info.mode:o} {MTIME} " + (f"{info.uid}:{info.gid}" if native.can(Ability.MANY_IDS) else "0:0")
        for info, _ in entries
    ]


@pytest.mark.also_on("native-user", "native-delegated")
def test_a_folder_that_a_layer_does_not_list_keeps_its_mode_and_owner(native):
    store(native, "implied", busybox(layer(file("tmp/new"), file("home/app/new"), file("new/deep/file"))))
    owner = 1234 if native.can(Ability.MANY_IDS) else 0
    assert shell(native, "implied", "stat -c '%a %u' /tmp /home/app /new") == f"1777 0\n755 {owner}\n755 0\n"


@pytest.mark.also_on("native-user", "native-delegated")
def test_an_owner_beyond_the_users_range_does_not_stop_the_import(native):
    store(native, "far", busybox_tar(file("far", "text", uid=1_000_680_000, gid=197_121)))
    assert shell(native, "far", "cat /far") == "text"


@pytest.mark.also_on("native-user", "native-delegated", "gvisor-root")
def test_a_user_with_a_high_id_has_it_and_owns_its_files(native):
    high = 1_000_680_000
    entries = [
        file("etc/passwd", f"{PASSWD}far:x:{high}:65535::/home/far:/bin/sh\n"),
        file("own", "own\n", mode=0o600, uid=high, gid=65535),
        file("others", mode=0o600, uid=70_000, gid=197_121),
        file("nobodys", mode=0o600, uid=65534, gid=65534),
    ]
    store(native, "high", busybox(layer(*entries), User="far"))
    script = "id -un; echo $(id -u):$(id -g); cat /own; touch ~/made made /data/made; stat -c %u:%g ~/made"
    found = shell(native, "high", script, "--mount", f"{native.folder(0o777)}:/data:rw")
    assert found.split() == ["far", f"{high}:65535", "own", f"{high}:65535"]
    assert shell(native, "high", "id -u", "--user", "65535") == "65535\n"
    if native.can(Ability.MANY_IDS):
        script = "stat -c %u:%g /others /nobodys; cat /others /nobodys 2>&1 | grep -c denied"
        assert shell(native, "high", script).split() == ["70000:197121", "65534:65534", "2"]


@pytest.mark.also_on("native-user", "gvisor-root")
def test_a_home_may_lie_under_usr(native):
    entries = [
        file("etc/passwd", f"{PASSWD}web:x:77:77::/usr/src/web:/bin/sh\n"),
        folder("usr/src/web", uid=77),
        file("usr/src/web/.rc", "web's"),
    ]
    store(native, "web", busybox(layer(*entries), User="web"))
    assert shell(native, "web", "touch ~/made; echo $HOME; cat ~/.rc") == "/usr/src/web\nweb's"


def test_an_image_may_have_empty_layers_and_as_many_as_docker_allows(caller):
    layers = [layer(file(f"n/{number}"), file("last", str(number))) for number in range(124)]
    store(caller, "tall", busybox(layer(), *layers, layer()))
    assert shell(caller, "tall", "ls /n | wc -l; cat /last") == "124\n123"


def test_the_images_variables_apply_and_env_overrides_them(caller):
    tool = layer(file("opt/bin/tool", "#!/bin/sh\necho $A/$B/$PATH/$HOME", mode=0o755))
    store(caller, "env", busybox(tool, Env=["A=x=y z", "B=image", "PATH=/opt/bin:/bin", "HOME=/tmp"]))
    assert (
        caller.output("--image", "env", "--env", "B=mine", "--", "tool") == "x=y z/mine//opt/bin:/bin//tmp\n"
    )


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        ("app", "1234 2345 /home/app"),
        ("1234", "1234 2345 /home/app"),
        ("app:staff", "1234 50 /home/app"),
        ("4321:8765", "4321 8765"),
        ("4321", "4321 0"),
    ],
)
@pytest.mark.one_example
def test_the_images_user_runs_the_program(native, user, expected):
    store(native, "user", busybox(User=user))
    found = shell(native, "user", "touch made ~/made /tmp/made; echo $(id -u) $(id -g) $HOME").split()
    assert found[: len(expected.split())] == expected.split()
    assert shell(native, "user", "id -u", "--user", "root") == "0\n"


@pytest.mark.containment
def test_a_user_has_the_rights_of_its_group_and_no_more(native):
    image = busybox(layer(file("shared", "text\n", mode=0o640, gid=50), file("closed", mode=0o600)))
    store(native, "rights", image)
    found = shell(
        native, "rights", "cat /shared; stat -c %U /closed; cat /closed 2>&1 || true", "--user", "app:staff"
    )
    denied = "root\ncat: can't open '/closed': Permission denied\n"
    assert found == "text\n" + (denied if native.can(Ability.MANY_IDS) else "app\n")


def test_a_user_that_the_image_lacks_is_named(caller):
    assert '"bob"' in caller.refusal("--image", store(caller, "bob", busybox(User="bob")), "--", "true")
    assert '"bob"' in caller.refusal("--image", "base", "--user", "bob", "--", "true")
    assert '"crew"' in caller.refusal("--image", "base", "--user", "app:crew", "--", "true")


@pytest.mark.also_on("native-user", "gvisor-root")
def test_the_working_folder_is_the_workspace(native):
    files = [file(f"srv/app/{name}", "image's ", uid=1234) for name in ("kept", "changed")]
    store(
        native, "work", busybox(layer(folder("srv/app", uid=1234), *files), WorkingDir="/srv/app", User="app")
    )
    out, copied = native.folder(), native.file("copied", "caller's")
    script = "pwd; cat kept copied; echo more >> changed; touch new /tmp/elsewhere"
    report = native.report("--image", "work", "--copy", copied, "--out", out, "--", "sh", "-ec", script)
    assert (report["stdout"], report["stderr"]) == ("/srv/app\nimage's caller's", "")
    assert sorted(report["changed_files"]) == ["changed", "new"]
    assert {path.name: path.read_text() for path in out.iterdir()} == {"changed": "image's more\n", "new": ""}


@pytest.mark.parametrize(
    ("given", "found"),
    [
        ("/", "/workspace"),
        ("/not/there/", "/not/there"),
        ("/root", "/root"),
        ("/tmp", "/tmp"),
        ("/link", "/bin"),
    ],
)
@pytest.mark.also_on("native-user")
def test_any_working_folder_can_be_worked_in(native, given, found):
    store(native, "anywhere", busybox(layer(symlink("link", "bin")), WorkingDir=given))
    report = native.report("--image", "anywhere", "--", "sh", "-ec", "touch made; pwd -P")
    assert (report["stdout"], report["changed_files"]) == (f"{found}\n", ["made"])


def test_with_no_program_the_images_own_runs(caller):
    store(caller, "own", busybox(Entrypoint=["echo", "entry"], Cmd=["two words"]))
    assert caller.output("--image", "own") == "entry two words\n"
    assert caller.output("--image", "own", "--", "echo", "mine") == "mine\n"
    assert "nothing to run" in caller.refusal("--image", "base")


@pytest.mark.also_on("native-user", "gvisor-root")
def test_a_script_and_a_mount_reach_the_image(native):
    script, data = native.file("main.sh", "#!/bin/sh\ncat /data/in/file"), native.tree({"file": "mounted"})
    assert native.output("--image", "base", "--mount", f"{data}:/data/in", script) == "mounted"


@pytest.mark.also_on("native-user", "gvisor-root")
def test_the_home_has_the_images_files(native):
    store(native, "homely", busybox_tar(file("root/.rc", "root's"), file("home/app/.rc", "app's", uid=1234)))
    assert shell(native, "homely", "cat ~/.rc /home/app/.rc") == "root'sapp's"
    assert shell(native, "homely", "echo ! >> ~/.rc; cat ~/.rc", "--user", "app") == "app's!\n"


@pytest.mark.also_on("gvisor-root")
def test_the_network_files_are_arenites(native):
    stale = [
        file("etc/hosts", "stale"),
        file("etc/hostname", "stale"),
        symlink("etc/resolv.conf", "../run/x"),
    ]
    store(native, "stale", busybox_tar(*stale))
    script = 'test "$(cat /etc/hostname)" = "$(hostname)"; cat /etc/hosts /etc/resolv.conf'
    found = shell(native, "stale", script, "--net", "public")
    assert "localhost" in found and "nameserver" in found and "stale" not in found


@pytest.mark.also_on("gvisor-root")
def test_an_image_of_one_file_runs(native):
    program = file("echo", Path(need("busybox")).read_bytes(), mode=0o755)
    assert (
        native.output("--image", store(native, "one", Image(layer(program), Cmd=["/echo", "hi"]))) == "hi\n"
    )


@pytest.mark.parametrize("variant", VARIANTS[3:5], ids=lambda variant: variant.name)
def test_the_process_back_end_refuses_images(island, variant):
    with Host(variant, island) as host:
        said = host.refusal("--image", store(host, "app"), "--", "true")
        assert "process" in said and "image" in said
        assert host.output("--image", "host", "--", "echo", "ok") == "ok\n"


@pytest.mark.one_host
def test_a_program_linked_to_musl_runs(native):
    source = "#include <pwd.h>\n#include <stdio.h>\nint main() { puts(getpwuid(1234)->pw_name); }"
    program = native.folder() / "program"
    subprocess.run([need("musl-gcc"), "-xc", "-", "-o", program], input=source, text=True, check=True)
    (loader,) = Path("/lib").glob("ld-musl-*.so.1")
    files = [
        file(name, path.read_bytes(), mode=0o755) for name, path in [(str(loader), loader), ("p", program)]
    ]
    assert native.output("--image", store(native, "musl", busybox_tar(*files)), "--", "/p") == "app\n"


@pytest.mark.also_on("native-delegated")
@pytest.mark.long
def test_root_installs_a_package_and_adds_a_user_in_debian(empty_native):
    host = empty_native
    control = "Package: hello\nVersion: 1\nArchitecture: all\nMaintainer: Tests\nDescription: greets\n"
    package = host.tree({"DEBIAN/control": control, "usr/bin/hello": "#!/bin/sh\necho hello $(id -un)\n"})
    (package / "usr/bin/hello").chmod(0o755)
    deb = host.folder() / "hello.deb"
    subprocess.run([need("dpkg-deb"), "--root-owner-group", "--build", package, deb], check=True)
    succeed(host, "image", "import", debian_tar(), "debian")
    script = "dpkg -i hello.deb >&2; hello; useradd -m bob; id -un bob; diff -r /etc/skel ~bob"
    expected = "hello root\nbob\n"
    if host.can(Ability.MANY_IDS):
        script += "; stat -c %U ~bob; stat -c %G /etc/shadow; setpriv --reuid bob hello"
        expected += "bob\nshadow\nhello bob\n"
    assert shell(host, "debian", script, "--copy", deb) == expected
