"""A script runs like a clean one, however it was saved and named."""

import pytest

from harness import need

SCRIPTS = {
    "a.py": "text = '''é\n'''\nprint(text, end='')\n",
    "a.sh": "if true; then\n  cat <<END\né\nEND\nfi\n",
    "a.js": "const text = `é\n`;\nprocess.stdout.write(text);\n",
    "python-by-shebang": "#!/usr/bin/env python3\nprint('é')\n",
    "shell-by-shebang": "#!/bin/sh -e\necho é\n",
}

FORMS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last line end": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.one_host
def test_the_encoding_and_line_ends_make_no_difference(host, name):
    if name.endswith(".js"):
        need("node")
    printed = {form: host.output(host.file(name, save(SCRIPTS[name]))) for form, save in FORMS.items()}
    assert printed == dict.fromkeys(FORMS, "é\n")


@pytest.mark.one_host
def test_code_on_stdin_is_cleaned_too(host):
    assert host.output("-", input=FORMS["BOM and CRLF"](SCRIPTS["shell-by-shebang"])) == "é\n"


@pytest.mark.parametrize(
    "name",
    ["A.PY", "A.Sh", "A.JS", "mon café (1).py", "it's $a `b`;.sh", "-n.py", "a.b.c.py", "caf\udce9.py"],
    ids=ascii,
)
@pytest.mark.two_hosts
def test_the_name_makes_no_difference(host, name):
    if name.endswith(".JS"):
        need("node")
    assert host.output(host.file(name, SCRIPTS[f"a{name[-3:].lower()}"])) == "é\n"


@pytest.mark.one_host
def test_a_declared_encoding_is_honoured(host):
    assert host.output(host.file("a.py", "# coding: latin-1\nprint('é')".encode("latin-1"))) == "é\n"


@pytest.mark.one_host
def test_a_link_to_a_script_runs_it(host):
    link = host.folder() / "link.py"
    link.symlink_to(host.file("a.py", SCRIPTS["a.py"]))
    assert host.output(link) == "é\n"
