"""The ways to name a program, and what goes in with it."""

import json
import shutil

import pytest

from harness import Ability, need

pytestmark = pytest.mark.one_host

SHOW_ARGUMENTS = "import json, sys; print(json.dumps(sys.argv[1:]))"
ODD_ARGUMENTS = ["a b", "", "--json", "-c", "--", "$HOME", "*", "é\n'\""]
PROGRAMS = {"python": "print(6 * 7)", "javascript": "console.log('' + 6 * 7)", "bash": "echo $((6 * 7))"}


@pytest.fixture(params=PROGRAMS)
def language(request):
    if request.param == "javascript":
        need("node")
    return request.param


def test_code_is_python_unless_told_otherwise(host):
    assert host.output("-c", "print(6 * 7)") == "42\n"
    assert host.output("-", input="print(6 * 7)") == "42\n"


@pytest.mark.two_hosts
def test_lang_chooses_the_language_of_code(host, language):
    assert host.output("--lang", language, "-c", PROGRAMS[language]) == "42\n"
    assert host.output("--lang", language, "-", input=PROGRAMS[language]) == "42\n"


@pytest.mark.two_hosts
def test_a_scripts_extension_chooses_its_language(host, language):
    extension = {"python": "py", "javascript": "js", "bash": "sh"}[language]
    assert host.output(host.file(f"answer.{extension}", PROGRAMS[language])) == "42\n"


@pytest.mark.parametrize("shebang", ["#!/bin/bash", "#!/usr/bin/env bash", "#! /usr/bin/env -S bash -e"])
def test_a_shebang_wins_over_the_extension(host, shebang):
    assert host.output(host.file("answer.py", f"{shebang}\n{PROGRAMS['bash']}")) == "42\n"


def test_lang_names_the_language_of_a_script_that_does_not(host):
    assert host.output("--lang", "bash", host.file("answer.txt", PROGRAMS["bash"])) == "42\n"


@pytest.mark.one_user
def test_a_compiled_program_runs_as_a_script(host):
    copy = shutil.copy(need("printf"), host.folder())
    assert host.output(copy, "%s!", "hello") == "hello!"


def test_a_script_is_found_from_the_callers_folder(host):
    assert host.output("src/main.py", cwd=host.tree({"src/main.py": "print(1)"})) == "1\n"


def test_arguments_after_a_script_reach_it_untouched(host):
    assert json.loads(host.output(host.file("show.py", SHOW_ARGUMENTS), *ODD_ARGUMENTS)) == ODD_ARGUMENTS


def test_arguments_after_code_reach_it_untouched(host):
    assert json.loads(host.output("-c", SHOW_ARGUMENTS, *ODD_ARGUMENTS)) == ODD_ARGUMENTS
    assert json.loads(host.output("-", *ODD_ARGUMENTS, input=SHOW_ARGUMENTS)) == ODD_ARGUMENTS


@pytest.mark.two_hosts
def test_a_program_gets_its_arguments_through_no_shell(host):
    printed = host.output("--", "printf", "[%s]", *ODD_ARGUMENTS)
    assert printed == "".join(f"[{argument}]" for argument in ODD_ARGUMENTS)


@pytest.mark.one_user
def test_arguments_and_variables_need_not_be_utf8(host):
    assert host.output("--env", "A=\udcff", "--", "sh", "-c", 'printf %s "$A$0"', "\udcfe") == "\udcff\udcfe"


@pytest.mark.parametrize("size", [65_535, 65_537, 131_071])
@pytest.mark.two_hosts
def test_an_argument_may_be_as_long_as_the_kernel_allows(host, size):
    assert host.output("--", "sh", "-c", "echo ${#0}", "x" * size) == f"{size}\n"


@pytest.mark.parametrize("size", [131_073, 3 << 20])
@pytest.mark.one_user
@pytest.mark.one_example
def test_code_may_be_far_longer_than_an_argument(host, language, size):
    comment = "//" if language == "javascript" else "#"
    code = f"{comment}{'x' * size}\n{PROGRAMS[language]}"
    assert host.output("--lang", language, "-", input=code) == "42\n"


def test_empty_code_does_nothing(host, language):
    assert host.output("--lang", language, "-c", "") == ""


@pytest.mark.parametrize(
    ("code", "printed"),
    [("cat <<'END'\n$a `b`\nEND", "$a `b`\n"), ("echo a # comment", "a\n"), ("echo a;", "a\n")],
    ids=["here-document", "comment", "semicolon"],
)
def test_shell_code_is_not_wrapped(host, code, printed):
    assert host.output("--lang", "bash", "-c", code) == printed


def test_an_unclosed_quote_fails_as_in_any_shell(host):
    report = host.report("--lang", "bash", "-c", "echo 'a")
    assert (report["status"], report["exit_code"]) == ("completed", 2)
    assert "unexpected EOF" in report["stderr"]


@pytest.mark.one_user
def test_env_sets_a_variable_or_passes_the_callers(host):
    options = ["--env", "A=1=2", "--env", "B", "-e", "C=", "--env", "UNSET", "-e", "D=old", "-e", "D=new"]
    show = 'echo "$A|$B|${C-unset}|${UNSET-unset}|$D"'
    assert host.output(*options, "--", "sh", "-c", show, env={"B": "é b"}) == "1=2|é b||unset|new\n"


def test_env_overrides_a_default(host):
    assert host.output("--env", "LANG=C", "--", "printenv", "LANG") == "C\n"


@pytest.mark.one_user
def test_user_chooses_who_runs_the_program(host):
    words = ["--user", "user", "--", "sh", "-c", 'id -u; id -un; echo "$HOME"; touch a ~/b /tmp/c']
    if host.can(Ability.CHOICE_OF_USER):
        assert host.output(*words) == "1000\nuser\n/home/user\n"
    else:
        assert "cannot run as a chosen user; use native" in host.refusal(*words)


@pytest.mark.two_hosts
def test_the_default_network_and_image_can_be_named(host):
    assert host.output("--net", "none", "--image", "host", "--", "echo", "ok") == "ok\n"
