"""A Dockerfile is read by Docker's rules, and a mistake is refused by name and line."""

from platform import uname

import pytest

from harness.images import ARCHITECTURE, assert_nothing_stored, build, listing, refusal, shell, succeed


def settings(host, text: str | bytes) -> dict:
    build(host, host.tree({"Dockerfile": text}))
    return listing(host)["built"]


@pytest.mark.parametrize(
    ("lines", "value"),
    [
        ("ENV V=plain", "plain"),
        ("ENV V the  rest of the line", "the  rest of the line"),
        ('ENV V "quoted"', "quoted"),
        ('ENV A=1 V="two words" B=2', "two words"),
        (r"ENV V=two\ words", "two words"),
        ("ENV V=a=b", "a=b"),
        ("ENV V=", ""),
        ('ENV V=""', ""),
        ("ENV V=a#b", "a#b"),
        ("ENV V=é日本", "é日本"),
        (r'ENV V="a\"b\\c\d\$X"', 'a"b\\c\\d$X'),
        (r"""ENV V='$X\'"it's"$X""", "$X\\it'sx"),
        (r"ENV V=\$X", "$X"),
        ("ENV V=$X/${X}y/$Xy/$", "x/xy//$"),
        ("ENV V=${X:-d}/${EMPTY:-d}/${UNSET:-d}", "x/d/d"),
        ("ENV V=${X:+d}/${EMPTY:+d}/${UNSET:+d}", "d//"),
        ("ENV V=${EMPTY-d}/${UNSET-d}/${EMPTY+d}", "/d/d"),
        ('ENV V="${UNSET:-${X:+a $X}}"', "a x"),
        ("ENV X=new V=$X", "x"),
        ('ENV S="a b=c"\nENV V=$S', "a b=c"),
        ("ARG A=arg\nENV V=$A", "arg"),
        ("ARG X=arg\nENV V=$X", "arg"),
        ("ARG A=${X}1\nARG B=${A}2\nENV V=$B", "x12"),
        ("ENV V=one\\\ntwo", "onetwo"),
        ('ENV V="one \\  \n  two"', "one   two"),
        ("ENV A=1 \\\n  # a comment \\\n\n  V=after", "after"),
        ("# a comment \\\nENV V=kept", "kept"),
        ("  \tenv\tV=lower", "lower"),
        ("ENV V=last \\", "last"),
    ],
)
def test_a_variable_is_read_as_docker_reads_it(caller, lines, value):
    assert settings(caller, f"FROM scratch\nENV X=x EMPTY=\n{lines}")["envs"]["V"] == value


def test_a_file_from_windows_is_read(caller):
    text = "\ufeff# syntax=docker/dockerfile:1\nFROM base\nENV V=1 \\\n W=2\nRUN echo $V \\\n $W > /out\n"
    settings(caller, text.replace("\n", "\r\n"))
    assert shell(caller, "built", "cat /out") == "1 2\n"


def test_the_escape_character_can_be_chosen(caller):
    found = settings(caller, "# escape=`\nFROM scratch\nENV V=C:\\dir `\n W=2")["envs"]
    assert (found["V"], found["W"]) == ("C:\\dir", "2")


def test_descriptions_are_kept(caller):
    text = """
from base as only
MAINTAINER Someone <someone@example.test>
ARG PORT=80
LABEL a=1 "b.c"="two words"
LABEL a=$PORT
EXPOSE $PORT 53/udp
CMD first
CMD ["echo", "$PORT"]
WORKDIR /a
WORKDIR b/../$PORT
USER ${WHO:-app}:staff
"""
    found = settings(caller, text)
    assert found["labels"].items() >= {"a": "80", "b.c": "two words"}.items()
    assert (sorted(found["exposed_ports"]), found["command"]) == (["53/udp", "80/tcp"], ["echo", "$PORT"])
    assert (found["working_dir"], found["user"]) == ("/a/80", "app:staff")


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("COPY --unheard-of a /", "--unheard-of"),
        ("COPY --chown a /", "--chown"),
        ("COPY --chmod=u+q a /", "u+q"),
        ("COPY --exclude=[ a /", "pattern"),
        pytest.param(f"COPY {'--exclude=b ' * 257}a /", "256 times", id="many-excludes"),
        ("COPY --from=0 /a /", "stage"),
        ("COPY --from=$X /a /", "variable"),
        ("COPY https://example.test/a /", "ADD"),
        ("ADD --checksum=sha256:00 https://example.test/a /", "SHA-256"),
        ("ADD --checksum=sha256:00 a /", "URL"),
        ("ADD git@example.test:a.git /", "SSH"),
        ("RUN --mount=type=volume,target=/c true", "volume"),
        ("RUN --mount=type=cache true", "target"),
        ("RUN --mount=type=cache,tagret=$X true", "tagret"),
        ("RUN --mount=type=ssh,required true", "SSH"),
        ("RUN --network=bridge true", "bridge"),
        ("RUN --security=insecure true", "insecure"),
        ("RUN --device=gpu true", "--device"),
        ("RUN <<EOF\ntrue", "here-document"),
        ("ONBUILD FROM base", "FROM"),
        ("HEALTHCHECK true", "HEALTHCHECK"),
        ("HEALTHCHECK --interval=soon CMD true", "soon"),
        ("STOPSIGNAL SIGNONE", "SIGNONE"),
        ("EXPOSE http", "port"),
        ("FROM base AS 2nd", "2nd"),
        ("FROM --platform=windows/amd64 base", "windows"),
        ("CMD [1]", "strings"),
        ("FETCH a", "FETCH"),
        ("RUN", "RUN"),
        ("COPY alone", "COPY"),
        ("ENV ALONE", "ENV"),
        ("ENV A=1 B", "ENV"),
        ('ENV A="open', "quote"),
        ("ENV A=${B", "}"),
        ("SHELL sh -c", "SHELL"),
        ("WORKDIR", "WORKDIR"),
    ],
)
def test_a_line_is_refused_by_name_before_any_step_runs(caller, line, name):
    tree = caller.tree({"Dockerfile": f"FROM base\n# comment\nRUN echo \\\n  ran\n\n{line}\n", "a": ""})
    done = caller.call(["image", "build", "-t", "refused", tree])
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (125, "", 1), done.stderr
    assert name in done.stderr and "line 6" in done.stderr


@pytest.mark.parametrize("text", ["", "# only a comment\n", "ARG A=1\n", "RUN true\nFROM base\n", "FROM\n"])
def test_a_dockerfile_must_start_from_an_image(caller, text):
    tree = caller.tree({"Dockerfile": text})
    assert "FROM" in refusal(caller, "image", "build", "-t", "refused", tree)


@pytest.mark.parametrize(
    "platform", [f"linux/{uname().machine}", f"Linux/{ARCHITECTURE}/v2", uname().machine, "${P}"]
)
def test_this_machines_platform_has_many_names(caller, platform):
    text = f"ARG P=linux/{ARCHITECTURE}\nFROM --platform={platform} base\nENV A=1"
    assert settings(caller, text)["envs"]["A"] == "1"


def test_a_shift_in_the_shells_arithmetic_is_no_here_document(caller):
    settings(caller, "FROM base\nRUN echo $((1 << 4)) > /out")
    assert shell(caller, "built", "cat /out") == "16\n"


def test_here_documents_and_ignore_files_from_windows_are_read(caller):
    text = "\ufeffFROM base\nCOPY . /c\nRUN <<EOF\n#!/bin/sh\nls /c > /out\nEOF\n".replace("\n", "\r\n")
    files = {"a.Dockerfile": text, "a.Dockerfile.dockerignore": "\ufeffa.*\r\nkey\r\n", "key": "", "kept": ""}
    tree = caller.tree(files)
    build(caller, tree, "-f", tree / "a.Dockerfile")
    assert shell(caller, "built", "cat /out") == "kept\n"


def test_a_check_lists_the_needed_steps_and_pulls_and_runs_nothing(empty):
    text = "FROM absent AS a\nRUN false\nFROM absent AS b\nCOPY gone /\nFROM b AS c\nFROM a\nEXPOSE no\n"
    tree = empty.tree({"Dockerfile": text})
    done = succeed(empty, "image", "build", "--check", "--target=C", tree)
    assert done.stdout == "FROM absent AS b\nCOPY gone /\nFROM b AS c\n"
    assert "line 4" in done.stderr and "gone" in done.stderr
    assert "line 7" in refusal(empty, "image", "build", "--check", tree)
    assert "it has a, b, c" in refusal(empty, "image", "build", "--check", "--target=d", tree)
    assert_nothing_stored(empty)
