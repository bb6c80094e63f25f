"""A Dockerfile is read by Docker's rules, and what is not supported is refused by name and line."""

import pytest

from harness.images import build, listing, refusal, shell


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
        ("ARG X=arg\nENV V=$X", "x"),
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
        ("ADD a /", "ADD"),
        ('entrypoint ["sh"]', "ENTRYPOINT"),
        ("VOLUME /data", "VOLUME"),
        ("HEALTHCHECK CMD true", "HEALTHCHECK"),
        ("ONBUILD RUN true", "ONBUILD"),
        ("STOPSIGNAL SIGINT", "STOPSIGNAL"),
        ("FROM base", "FROM"),
        ("COPY --from=base /a /", "--from"),
        ("COPY --unheard-of a /", "--unheard-of"),
        ("RUN --mount=type=cache,target=/c true", "--mount"),
        ("RUN <<EOF\ntrue\nEOF", "here-document"),
        ("RUN cat <<-'EOF' > /file\ntext\nEOF", "here-document"),
        ("COPY <<EOF /file\ntext\nEOF", "here-document"),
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
