"""--copy fills the workspace, and --out receives what changed in it."""

import os
import random
import stat

import pytest

LIST = ["--", "sh", "-c", "find . -mindepth 1 ! -type d | sort"]


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.mark.parametrize(
    ("copy", "expected"),
    [
        ("data/a.txt", ["./a.txt"]),
        ("data/a.txt:b.txt", ["./b.txt"]),
        ("data/a.txt:p/q/r.txt", ["./p/q/r.txt"]),
        ("data/a.txt:into/", ["./into/a.txt"]),
        ("data", ["./data/a.txt", "./data/sub/.hidden"]),
        ("data/", ["./data/a.txt", "./data/sub/.hidden"]),
        ("data:other", ["./other/a.txt", "./other/sub/.hidden"]),
        ("data/.", ["./a.txt", "./sub/.hidden"]),
        ("data:.", ["./a.txt", "./sub/.hidden"]),
        ("12:30 é.txt", ["./12:30 é.txt"]),
    ],
)
@pytest.mark.two_hosts
def test_copy_puts_files_where_cp_would(host, copy, expected):
    folder = host.tree({"data/a.txt": "a", "data/sub/.hidden": "b", "12:30 é.txt": "c"})
    assert host.output("--copy", copy, *LIST, cwd=folder).splitlines() == expected


def test_what_was_copied_belongs_to_the_program_and_the_original_is_safe(host):
    file = host.file("r.txt", "original")
    code = "echo changed > p/q/r.txt && touch p/q/s && rm -r p"
    assert host.run("--copy", f"{file}:p/q/r.txt", "--", "sh", "-c", code).returncode == 0
    assert file.read_text() == "original"


@pytest.mark.containment
def test_copy_keeps_modes_times_and_links_and_follows_no_link(host):
    secret = host.file("secret", "secret")
    folder = host.tree({"tool": "#!/bin/sh\necho ran"})
    (folder / "tool").chmod(0o755)
    os.utime(folder / "tool", (10**9, 10**9))
    (folder / "link").symlink_to(secret)
    os.mkfifo(folder / "fifo")
    code = "./tool; stat -c %Y tool; readlink link; cat link; ls"
    printed = host.output("--copy", f"{folder}/.", "--", "sh", "-c", code)
    assert printed == f"ran\n{10**9}\n{secret}\nlink\ntool\n"


@pytest.mark.two_hosts
def test_a_script_imports_what_was_copied_beside_it(host):
    folder = host.tree({"main.py": "import pebble; print(pebble.SIZE)", "pebble.py": "SIZE = 3"})
    assert host.output("--copy", "pebble.py", "main.py", cwd=folder) == "3\n"
    assert host.output("--copy", "pebble.py", "-c", "import pebble; print(pebble.SIZE)", cwd=folder) == "3\n"


def test_out_receives_new_and_changed_files_only(host):
    given = host.tree({"same": "1", "changed": "1", "removed": "1"})
    out = host.folder() / "made/on/demand"
    script = host.file("work.sh", "printf 2 > changed; rm removed; mkdir -p a/b empty; printf 3 > 'a/b/é f'")
    report = host.report("--copy", f"{given}/.", "--out", out, script)
    assert report["changed_files"] == ["a/b/é f", "changed"]
    assert names(out) == ["a", "a/b", "a/b/é f", "changed", "empty"]
    assert [(out / name).read_text() for name in report["changed_files"]] == ["3", "2"]
    assert {path.stat().st_uid for path in out.rglob("*")} == {host.uid}


@pytest.mark.one_user
def test_a_change_that_keeps_the_size_and_time_is_noticed(host):
    code = 'time=$(stat -c %y file); printf 2 > file; touch -d "$time" file'
    report = host.report("--copy", host.file("file", "1"), "--", "sh", "-ec", code)
    assert report["changed_files"] == ["file"]


@pytest.mark.one_user
def test_a_large_file_goes_in_and_out_unchanged(host):
    data, out = random.Random(0).randbytes(5 << 20) + bytes(1 << 20), host.folder()
    host.output("--copy", host.file("in", data), "--out", out, "--", "cp", "in", "out")
    assert (out / "out").read_bytes() == data


@pytest.mark.parametrize(("end", "code"), [("exit 3", 3), ("sleep 60", 124)], ids=["failure", "timeout"])
@pytest.mark.one_user
@pytest.mark.one_example
def test_out_is_filled_after_any_end(host, end, code):
    out, limit = host.folder(), host.time_limit(2) if code == 124 else 60
    done = host.run("--timeout", str(limit), "--out", out, "--", "sh", "-c", f"touch a; {end}")
    assert done.returncode == code
    assert names(out) == ["a"]


@pytest.mark.one_user
def test_an_odd_entry_neither_blocks_nor_fails_the_rest(host):
    out = host.folder()
    code = r"""mkfifo fifo; ln -s loop loop; echo a > "$(printf 'n\377\nl')"; echo z > z"""
    report = host.report("--out", out, "--", "sh", "-ec", code)
    assert report["returncode"] == 0
    assert names(out) == ["loop", "n\udcff\nl", "z"]
    assert any('"fifo" was left out' in warning for warning in report["warnings"])


def test_a_closed_file_or_folder_comes_out_or_is_named(host):
    out = host.folder()
    code = "mkdir closed; touch closed/inner file z; chmod 0 closed file"
    report = host.report("--out", out, "--", "sh", "-ec", code)
    assert report["returncode"] == 0 and "z" in names(out)
    for name, word in [("file", 'file"'), ("closed/inner", "closed")]:
        assert name in names(out) or any(word in warning for warning in report["warnings"]), name


@pytest.mark.containment
def test_out_takes_no_link_that_leads_outside(host):
    out, secret = host.folder(), host.file("secret", "secret")
    code = (
        f"ln -s {secret} absolute; ln -s .. up; mkdir a; ln -s ../.. a/up; touch file; ln -s ../file a/fine"
    )
    report = host.report("--out", out, "--", "sh", "-ec", code)
    assert names(out) == ["a", "a/fine", "file"]
    assert sum("points outside" in warning for warning in report["warnings"]) == 3


@pytest.mark.containment
def test_out_writes_through_no_link_that_is_already_there(host):
    out, elsewhere = host.folder(), host.tree({"target": "original"})
    (out / "file").symlink_to(elsewhere / "target")
    (out / "folder").symlink_to(elsewhere)
    done = host.run(
        "--out", out, "--", "sh", "-ec", "echo new > file; mkdir folder; echo new > folder/target"
    )
    assert names(elsewhere) == ["target"] and (elsewhere / "target").read_text() == "original"
    assert (out / "file").read_text() == "new\n"
    assert done.returncode == 125 and f'cannot write "{out}/folder"' in done.stderr


@pytest.mark.containment
def test_a_workspace_swapped_for_a_link_brings_nothing_of_the_host_out(host):
    out, elsewhere = host.folder(), host.tree({"secret": "secret"})
    code = f'here=$PWD; cd /; mv "$here" "$here.old" && ln -s {elsewhere} "$here"; echo tried'
    assert host.run("--out", out, "--", "sh", "-c", code).stdout == "tried\n"
    assert names(out) == [] and names(elsewhere) == ["secret"]


@pytest.mark.containment
def test_out_keeps_a_program_executable_but_never_set_id(host):
    out = host.folder()
    host.run("--out", out, "--", "sh", "-c", "touch tool; chmod 755 tool; chmod 6755 tool")
    assert stat.S_IMODE((out / "tool").stat().st_mode) == 0o755


@pytest.mark.two_hosts
def test_a_sparse_file_stays_sparse(host):
    out = host.folder()
    host.output("--out", out, "--", "truncate", "--size", "64M", "sparse")
    found = (out / "sparse").stat()
    assert found.st_size == 64 << 20 and found.st_blocks * 512 < 1 << 20


@pytest.mark.one_host
def test_a_file_that_cannot_be_written_costs_neither_the_report_nor_the_others(host):
    out = host.tree({"a/kept": ""})
    report = host.report("--out", out, "--", "sh", "-c", "echo 1 > a; echo 2 > b; echo said")
    assert (report["returncode"], report["exit_code"], report["stdout"]) == (125, 0, "said\n")
    assert f'cannot write "{out}/a": is a directory' in report["warnings"]
    assert (sorted(os.listdir(out)), (out / "b").read_text()) == (["a", "b"], "2\n")
