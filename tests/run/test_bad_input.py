"""A wrong call exits 125, with one line that names the cause and the fix."""

import pytest

CODE = ["-c", "print('ran')"]

# The arguments, then words of the cause and words of the fix.
CALLS = [
    ([], "nothing to run", "give a script"),
    (["--"], "nothing to run", "give a script"),
    (["missing.py"], '"missing.py": no such file', "check the path"),
    (["two\nlines.py"], r'"two\nlines.py"', "check the path"),
    (["echo", "hello"], '"echo": no such file', "put `--` before a program"),
    (["folder"], '"folder": is a directory', "name a file in it"),
    (["notes.txt"], 'cannot tell the language of "notes.txt"', "--lang"),
    (["--lang", "cobol", *CODE], "cobol", "python, javascript or bash"),
    (["--lang", "bash", "--", "true"], "--lang is for code and scripts", "leave it out"),
    (["--memory", "lots", *CODE], "'lots' for '--memory", "512M"),
    (["--memory", "512", *CODE], "'512' for '--memory", "with a unit"),
    (["--memory", "-1G", *CODE], "'-1G' for '--memory", "512M"),
    (["--memory", "99999999999999999999G", *CODE], "--memory", "512M"),
    (["--memory", "", *CODE], "--memory", "512M"),
    (["--memory", "1\n2", *CODE], "--memory", "512M"),
    (["--max-output", "1X", *CODE], "'1X' for '--max-output", "512M"),
    (["--timeout", "soon", *CODE], "'soon' for '--timeout", "15s"),
    (["--timeout", "-1", *CODE], "'-1' for '--timeout", "15s"),
    (["--timeout", "nan", *CODE], "'nan' for '--timeout", "15s"),
    (["--cpu-time", "1 year", *CODE], "'1 year' for '--cpu-time", "15s"),
    (["--timeout"], "a value is required for '--timeout", "--help"),
    (["--timeot", "3", *CODE], "'--timeot'", "'--timeout'"),
    (["--cpus", "0", *CODE], "'0' for '--cpus", "0.5"),
    (["--cpus", "inf", *CODE], "'inf' for '--cpus", "0.5"),
    (["--pids", "0", *CODE], "'0' for '--pids", "from 1 up"),
    (["--pids", "1.5", *CODE], "'1.5' for '--pids", "whole number"),
    (["--env", "=value", *CODE], "not a variable name", "NAME=VALUE"),
    (["--copy", "missing", *CODE], '"missing": no such file', "check the path"),
    (["--copy", "notes.txt:../up", *CODE], "leaves the working folder", "a destination inside"),
    (["--copy", "notes.txt:/etc/notes", *CODE], "leaves the working folder", "--mount"),
    (["--out", "notes.txt", *CODE], "not a folder", "give --out a folder"),
    (["--mount", "folder", *CODE], '--mount "folder"', "SRC:DST"),
    (["--mount", "folder:relative", *CODE], '"folder:relative"', "absolute path"),
    (["--mount", "folder:/", *CODE], '"folder:/"', "below /"),
    (["--mount", "folder:/data:wr", *CODE], '"folder:/data:wr"', ":rw"),
    (["--mount", "folder:/proc/x", *CODE], '"/proc/x"', "another destination"),
    (["--mount", "missing:/data", *CODE], '"missing": there is no such folder', "check the path"),
    (["--python", "missing/python", *CODE], 'no Python at "missing/python"', "give --python"),
    (["--python", "/bin/false", *CODE], "does not start Python 3", "--python"),
    (["--backend", "vm", *CODE], "'vm' for '--backend", "native"),
    (["--net", "everything", *CODE], "'everything' for '--net", "none"),
]


@pytest.fixture(scope="session")
def folder(host):
    return host.tree({"notes.txt": "print('ran')", "folder/main.py": ""})


@pytest.mark.parametrize(("words", "cause", "fix"), CALLS, ids=[" ".join(call[0][:2]) for call in CALLS])
@pytest.mark.one_host
def test_a_wrong_call_names_the_cause_and_the_fix(host, folder, words, cause, fix):
    said = host.refusal(*words, cwd=folder)
    assert cause in said and fix in said


@pytest.mark.one_host
def test_a_wrong_call_prints_no_report(host):
    assert "missing.py" in host.refusal("--json", "missing.py")


@pytest.mark.one_user
def test_an_unknown_user_is_refused_with_a_way_out(host):
    said = host.refusal("--user", "bob", *CODE)
    assert 'no user "bob"; choose one of root, user' in said or "cannot run as a chosen user" in said


@pytest.mark.one_host
def test_an_endless_script_is_refused(host):
    assert "larger than 64 MiB" in host.refusal("--lang", "python", "/dev/zero")


def test_a_script_that_the_caller_cannot_read_is_refused(host):
    script = host.file("closed.py", "print('ran')")
    script.chmod(0)
    if host.is_root:
        assert host.output(script) == "ran\n"
    else:
        assert "permission denied; name a script that you can read" in host.refusal(script)


def test_an_unusable_data_folder_is_refused(host):
    newer = host.tree({"format": "999\n"})
    in_use = host.tree({"images/cat.png": "a picture"})
    for data, cause in [
        (newer / "format", "it is not a folder"),
        (newer, 'it has format "999"'),
        (in_use, 'other files in "images"'),
    ]:
        said = host.refusal(*CODE, env={"ARENITE_DATA_DIR": data})
        assert cause in said and "choose another with ARENITE_DATA_DIR" in said
