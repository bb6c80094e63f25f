"""`image build`: steps in sandboxes, the layers that they leave, and the cache."""

import os
import signal
from pathlib import Path

import pytest

from harness import Ability, Nap, need, wait_for
from harness.images import (
    build,
    busybox,
    file,
    layer,
    layer_count,
    layers,
    listing,
    refusal,
    shell,
    staging,
    state_of,
    store,
    succeed,
    symlink,
)

# Differs each time that the step really runs.
STAMP = "head -c 16 /dev/urandom | md5sum | cut -c -32"


def context(host, *lines: str, files: dict | None = None):
    return host.tree({"Dockerfile": "\n".join(lines) + "\n", **(files or {})})


@pytest.mark.also_on("native-user")
def test_an_ordinary_dockerfile_is_built_and_runs(native):
    dockerfile = """
FROM base
ARG GREETING=hello
ENV APP=/srv/app PATH=/srv/app/bin:$PATH
RUN echo 'web:x:777:888::/home/web:/bin/sh' >> /etc/passwd \\
 && echo 'web:x:888:' >> /etc/group \\
 && mkdir -p /home/web $APP && chown web:web /home/web $APP
WORKDIR $APP
COPY --chmod=755 greet bin/
USER web
RUN echo "$GREETING $(id -un) $HOME $PWD" > message
CMD ["greet"]
"""
    tree = context(native, dockerfile, files={"greet": "#!/bin/sh\ncat message; id -u"})
    before = state_of(tree)
    build(native, tree)
    assert native.output("--image", "built") == "hello web /home/web /srv/app\n777\n"
    assert (state_of(tree), staging(native), native.leftovers()) == (before, set(), {})


@pytest.mark.also_on("native-user", "gvisor-root")
@pytest.mark.containment
def test_a_step_keeps_removals_renames_links_and_modes(native):
    tree = context(
        native,
        "FROM base",
        "RUN mkdir /t && cd /t && mkdir -p a/b again old fixed && touch a/b/c again/old gone old/f fixed/f",
        "RUN cd /t && rm -r a again gone /bin/vi && mkdir again && touch again/new && mv old new",
        "RUN cd /t && ln new/f hard && ln -s ../../../up up && mkfifo pipe && chmod 4710 hard",
        "RUN cd /t && chmod 0 fixed/f && chmod 555 fixed && touch -d '2020-01-02 03:04:05' hard",
    )
    build(native, tree)
    found = shell(native, "built", "cd /t; test ! -e /bin/vi; find * ! -type d | sort")
    assert found.split() == [
        "again/new",
        "fixed/f",
        "hard",
        "new/f",
        *["pipe"] * native.can(Ability.EXACT_SNAPSHOTS),
        "up",
    ]
    found = shell(native, "built", "cd /t; stat -c '%a %Y' hard; stat -c %a fixed fixed/f; readlink up")
    assert found == "4710 1577934245\n555\n0\n../../../up\n"


@pytest.mark.also_on("native-user", "native-delegated")
def test_a_step_keeps_owners(native):
    lines = ["FROM base", "RUN touch /given && chown 12:34 /given", "USER app", "RUN touch ~/own"]
    lines += [f"COPY --chown={owner} file /copied/{owner}" for owner in ("app:staff", "56", "7:8")]
    build(native, context(native, *lines, "COPY file /plain", files={"file": ""}))
    script = "stat -c %u:%g /given /home/app/own /copied/app:staff /copied/56 /copied/7:8 /plain /tmp"
    owners = ["12:34", "1234:2345", "1234:50", "56:56", "7:8", "0:0", "0:0"]
    found = shell(native, "built", script, "--user", "root").split()
    assert found == (owners if native.can(Ability.MANY_IDS) else ["0:0"] * len(owners))


@pytest.mark.also_on("gvisor-root")
def test_a_step_keeps_what_it_wrote_in_any_folder(native):
    paths = "/root/a /tmp/b /home/app/c /workspace/d /etc/e /run/f /var/tmp/g /home/new/h"
    step = f"RUN for path in {paths}; do mkdir -p ${{path%/*}}; echo -n ${{path##*/}} > $path; done"
    build(native, context(native, "FROM base", step, f"RUN cat {paths} > /all"))
    assert shell(native, "built", "cat /all /root/a /tmp/b /workspace/d") == "abcdefghabd"


@pytest.mark.also_on("native-user")
def test_a_step_adds_nothing_of_its_own(empty_native):
    host = empty_native
    store(host, "base")
    before = layers(host)
    build(host, context(host, "FROM base", "RUN touch /etc/only"))
    (added,) = layers(host) - before
    kept = {path.name for path in added.rglob("*")}
    assert "only" in kept and not kept & {"hosts", "hostname", "resolv.conf", "passwd", "group", "workspace"}


def test_run_has_a_shell_form_and_a_json_form(caller):
    tree = context(
        caller,
        "FROM base",
        "ENV A=value",
        "RUN echo $A '$A' $PWD $(id -u) $HOME > /out # a comment for the shell",
        'RUN ["sh", "-c", "echo \\"$0\\" >> /out", "$A\\u00e9"]',
        "RUN [ -e /out ] && echo bracket >> /out",
        "RUN echo \"a << b\" $((1<<2)) '<<EOF' >> /out; cat >> /out",
        'SHELL ["env", "B=shell", "sh", "-c"]',
        "RUN echo $B >> /out",
        "CMD echo $B",
    )
    build(caller, tree)
    assert shell(caller, "built", "cat /out") == "value $A / 0 /root\n$Aé\nbracket\na << b 4 <<EOF\nshell\n"
    assert caller.output("--image", "built") == "shell\n"


def test_the_bases_settings_are_inherited(caller):
    settings = {"Env": ["A=1"], "User": "app", "WorkingDir": "/home/app", "Cmd": ["cat", "../out"]}
    store(caller, "parent", busybox(**settings, Labels={"k": "v"}))
    build(
        caller,
        context(caller, "FROM parent", "ENV B=${A}2", "WORKDIR sub", "RUN echo $B $(id -u) $PWD > ../out"),
    )
    succeed(caller, "image", "rm", "parent")
    assert caller.output("--image", "built") == "12 1234 /home/app/sub\n"
    assert listing(caller)["built"]["labels"] == {"k": "v"}


def test_an_argument_reaches_steps_but_not_the_image(caller):
    tree = context(
        caller,
        "ARG BASE=missing:1 EARLY=early KEPT=kept",
        "FROM $BASE",
        "ARG KEPT",
        "ARG GIVEN=default SHADOWED=arg UNSET",
        "ENV SHADOWED=env",
        "RUN echo ${EARLY-none} $KEPT $GIVEN $SHADOWED ${UNSET-none} ${LEAK-none} > /out",
    )
    given = [f"--build-arg={pair}" for pair in ("BASE=base", "GIVEN=a=b", "SHADOWED=x", "LEAK=1")]
    succeed(caller, "image", "build", "-t", "built", "--net=none", *given, tree, loopback_only=True)
    assert shell(caller, "built", "cat /out; echo ${GIVEN-none}") == "none kept a=b env none none\nnone\n"


@pytest.mark.also_on("native-user")
def test_from_host_adds_to_the_hosts_programs(native):
    lines = ["FROM host", "COPY tool.py /opt/", "RUN python3 /opt/tool.py > /opt/made", "ENV A=1"]
    build(native, context(native, *lines, files={"tool.py": "print(6 * 7)"}))
    assert shell(native, "built", "cat /opt/made; echo $A") == "42\n1\n"
    assert native.output("--image", "built", "-c", "print(open('/opt/made').read(), end='')") == "42\n"
    assert not os.path.exists("/opt/made")


@pytest.mark.one_host
def test_from_scratch_holds_only_what_is_copied(native):
    files = {"echo": Path(need("busybox")).read_bytes()}
    build(
        native,
        context(native, "FROM scratch", "COPY --chmod=0755 echo /", 'CMD ["/echo", "hi"]', files=files),
    )
    assert native.output("--image", "built") == "hi\n"
    assert native.run("--image", "built", "--", "sh").returncode == 127


def test_the_base_is_pulled_if_it_is_not_stored(empty, stand_in):
    base = stand_in.offer(busybox(layer(file("says", "pulled"))))
    build(empty, context(empty, f"FROM {base} AS only", "RUN cp /says /copy"))
    assert shell(empty, "built", "cat /copy") == "pulled"


def test_a_step_has_a_network_unless_told_otherwise(caller):
    tree = context(caller, "FROM base", "RUN ip route | grep -c default > /routes || true")
    for options, routes in [([], "1\n"), (["--net", "none"], "0\n"), (["--allow", "example.test"], "1\n")]:
        build(caller, tree, "--no-cache", *options)
        assert shell(caller, "built", "cat /routes") == routes


def test_a_steps_daemon_ends_with_the_step(caller):
    nap = Nap()
    build(caller, context(caller, "FROM base", f"RUN setsid {nap} &"))
    assert nap.count() == 0


SOURCES = dict.fromkeys(["a.txt", "b.txt", ".hidden", "c d.md", "dir/e", "dir/sub/f"], "")


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("COPY a.txt renamed", "renamed"),
        ("COPY a.txt new/deep/", "new/deep/a.txt"),
        ("COPY a.txt .", "a.txt"),
        ("COPY a.txt there", "there/a.txt"),
        ("COPY a.txt /out/link", "there/a.txt"),
        ("COPY dir link/", "there/e there/sub/f"),
        ("COPY /a.txt ./dir/../b.txt ../out/x/", "x/a.txt x/b.txt"),
        ("COPY *.txt ./", "a.txt b.txt"),
        ("COPY [a]?txt d*/s*/* absent* ./", "a.txt f"),
        ("COPY dir/* ./", "e f"),
        ("COPY dir x", "x/e x/sub/f"),
        ('COPY ["c d.md", "e f/"]', "e_f/c_d.md"),
        ("COPY . .", ".hidden Dockerfile a.txt b.txt c_d.md dir/e dir/sub/f"),
        ("ARG X=a\nCOPY $X.txt ${Y:-y}", "y"),
    ],
)
def test_copy_places_files_as_docker_does(caller, step, expected):
    start = ["FROM base", "WORKDIR /out", "RUN mkdir there && ln -s /out/there link"]
    build(caller, context(caller, *start, step, files=SOURCES))
    found = shell(caller, "built", "test -L link; find . -type f | cut -c 3- | tr ' ' _ | sort")
    assert found.split() == expected.split()


@pytest.mark.also_on("native-user")
def test_copy_keeps_modes_and_links_and_leaves_the_destinations_folders_alone(native):
    files = {"dir/tool": "", "one": "text"}
    tree = context(native, "FROM base", "COPY dir/tool /tmp/", "COPY soft dir/tool /home/app/", files=files)
    (tree / "dir/tool").chmod(0o751)
    (tree / "soft").symlink_to("one")
    build(native, tree)
    owner = 1234 if native.can(Ability.MANY_IDS) else 0
    found = shell(native, "built", "stat -c '%a %u' /tmp/tool /tmp /home/app; cat /home/app/soft")
    assert found == f"751 0\n1777 0\n755 {owner}\ntext"


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ("# *\n\n*.txt\n", "dir/c.txt dir/e dir/sub/f"),
        ("**/*.txt", "dir/e dir/sub/f"),
        ("/dir/\n./a.txt", "b.txt"),
        ("dir\n!dir/sub/f", "a.txt b.txt dir/sub/f"),
        ("*\n!*.txt\nb*", "a.txt"),
        ("\ufeff*/?\r\n  [a].txt  \r\n", "b.txt dir/c.txt dir/sub/f"),
    ],
)
def test_dockerignore_leaves_files_out(caller, patterns, expected):
    files = dict.fromkeys(["a.txt", "b.txt", "dir/c.txt", "dir/e", "dir/sub/f"], "")
    files[".dockerignore"] = f"{patterns}\nDockerfile\n.dockerignore\n"
    build(caller, context(caller, "FROM base", "COPY . /out", files=files))
    assert shell(caller, "built", "cd /out; find . -type f | cut -c 3- | sort").split() == expected.split()


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("COPY absent /", "absent"),
        ("COPY ignored /", "ignored"),
        ("COPY a b /file", "/file"),
        ("COPY --chown=bob a /", "bob"),
        ("COPY --chmod=999 a /", "999"),
        ("COPY ../{outside}/secret /", "secret"),
        ("COPY {outside_path}/secret /", "secret"),
        ("COPY absolute/secret /", "secret"),
        ("COPY relative/secret /", "secret"),
        ("COPY relative /", "relative"),
    ],
)
def test_a_copy_that_cannot_be_made_is_refused(caller, step, cause):
    outside = caller.tree({"secret": ""})
    step = step.format(outside=outside.name, outside_path=outside)
    tree = context(caller, "FROM base", step, files={"a": "", "b": "", "ignored": "", ".dockerignore": "ig*"})
    (tree / "absolute").symlink_to(outside)
    (tree / "relative").symlink_to(f"../{outside.name}")
    before = listing(caller)
    said = refusal(caller, "image", "build", "-t", "uncopied", tree)
    assert cause in said and "line 2" in said
    assert listing(caller) == before


@pytest.mark.containment
def test_copy_follows_no_link_to_the_host(native):
    outside = native.tree({"secret": "host's"})
    before = state_of(outside)
    store(native, "door", busybox(layer(symlink("door", outside))))
    tree = context(native, "FROM door", "COPY . /all", "COPY Dockerfile /door/", "WORKDIR /door/made")
    (tree / "link").symlink_to(outside / "secret")
    build(native, tree)
    assert shell(native, "built", "readlink /all/link; ls /door/") == f"{outside}/secret\nDockerfile\nmade\n"
    assert state_of(outside) == before


def test_the_dockerfile_may_lie_elsewhere(caller):
    here = caller.tree({"other.dockerfile": "FROM base\nCOPY file /", "context/file": "text"})
    succeed(caller, "image", "build", "-t", "built", "-f", "other.dockerfile", "context", cwd=here)
    assert shell(caller, "built", "cat /file") == "text"
    assert "Dockerfile" in refusal(caller, "image", "build", "-t", "built", "context", cwd=here)
    assert "absent" in refusal(
        caller, "image", "build", "-t", "built", "-f", "other.dockerfile", "absent", cwd=here
    )


@pytest.mark.one_host
def test_only_the_steps_after_a_change_run_again(native):
    lines = [
        "FROM base",
        f"RUN {STAMP} > /1",
        "COPY src /src",
        f"RUN {STAMP} > /2",
        "ARG A",
        f"RUN {STAMP} > /3",
    ]
    tree, stamps = context(native, *lines, files={"src/file": "old"}), {}

    def rerun(*options: str) -> list[int]:
        said = build(native, tree, *options)
        found = dict(enumerate(shell(native, "built", "cat /1 /2 /3").split(), 1))
        changed = [step for step in found if stamps.get(step) != found[step]]
        assert ("cached" in said) == (len(changed) < 3), said
        stamps.update(found)
        return changed

    assert rerun() == [1, 2, 3]
    os.utime(tree / "src/file", (1, 1))
    (tree / "unrelated").touch()
    assert rerun() == []
    (tree / "src/file").write_text("new")
    os.utime(tree / "src/file", (1, 1))
    assert rerun() == [2, 3]
    (tree / "src/file").chmod(0o755)
    assert rerun() == [2, 3]
    assert rerun("--build-arg", "A=1") == [3]
    assert rerun("--build-arg", "A=1", "--no-cache") == [1, 2, 3]
    assert rerun("--build-arg", "A=1") == []


def test_the_cache_tells_bases_and_settings_apart(caller):
    stamps = set()
    for text, setting in [("a", ""), ("b", ""), ("b", "ENV A=1"), ("b", "USER app"), ("b", "WORKDIR /tmp")]:
        store(caller, "moving", busybox(layer(file("says", text))))
        build(caller, context(caller, "FROM moving", setting, f"RUN {STAMP} > /tmp/stamp"))
        stamps.add(shell(caller, "built", "cat /tmp/stamp"))
    assert len(stamps) == 5


@pytest.mark.one_host
def test_a_failed_step_is_shown_and_those_before_it_stay_cached(empty_native):
    host, start = empty_native, ["FROM base", "", "RUN touch /first"]
    store(host, "base")
    failing = context(
        host, *start, "RUN echo $((6 * 7)); echo $((6 * 9)) >&2; exit 3", "RUN echo $((7 * 11))"
    )
    done = host.call(["image", "build", "-t", "built", failing])
    assert (done.returncode, done.stdout) == (125, "")
    *output, last = done.stderr.splitlines()
    assert [line.split()[-1] for line in output if line[-2:] in ("42", "54", "77")] in (
        ["42", "54"],
        ["54", "42"],
    )
    assert "line 4" in last and "code 3" in last
    assert (list(listing(host)), staging(host), host.leftovers()) == (["base"], set(), {})
    assert "cached" in build(host, context(host, *start))


def test_removing_a_built_image_frees_its_layers(empty):
    tree = context(empty, "FROM base", "RUN echo made > /file", "COPY Dockerfile /")
    store(empty, "base")
    before = layers(empty)
    for _ in range(2):
        build(empty, tree)
        assert shell(empty, "built", "cat /file") == "made\n"
        succeed(empty, "image", "rm", "built")
        assert layers(empty) == before


@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
@pytest.mark.also_on("native-user")
@pytest.mark.one_example
def test_a_killed_build_leaves_no_image_and_no_half_step(empty_native, name):
    host, nap, number = empty_native, Nap(), getattr(signal, name)
    store(host, "base")
    tree = context(host, "FROM base", f"RUN touch /half; {nap}; true")
    for _ in range(2):
        with host.running(["image", "build", "-t", "built", tree], start_new_session=True) as process:
            wait_for(nap.count, "the step to start")
            os.killpg(process.pid, number)
            assert process.wait(60) in (-number, 128 + number)
        wait_for(lambda: not host.processes(), "the build's processes to end")
    assert (list(listing(host)), layer_count(host), staging(host)) == (["base"], 1, set())
    shell(host, "base", "test ! -e /half")
    assert host.leftovers() == {}


@pytest.mark.one_host
def test_builds_at_once_do_not_collide(empty_native):
    host, names = empty_native, ["a", "a", "b", "c"]
    store(host, "base")
    tree = context(host, "FROM base", f"RUN {STAMP} > /1", "RUN cp /1 /2", "ARG NAME", "RUN echo $NAME > /3")
    builds = [host.popen(["image", "build", "-t", name, f"--build-arg=NAME={name}", tree]) for name in names]
    assert [process.wait(120) for process in builds] == [0] * len(names)
    assert [shell(host, name, "cmp /1 /2; cat /3").strip() for name in names] == names
    assert (staging(host), host.leftovers()) == (set(), {})


def test_a_build_keeps_its_base_while_that_is_removed(empty):
    nap = Nap()
    store(empty, "base")
    tree = context(empty, "FROM base", "RUN echo first > /1", f"RUN {nap}; cp /1 /2")
    with empty.running(["image", "build", "-t", "built", tree]) as process:
        wait_for(nap.count, "the step to start")
        succeed(empty, "image", "rm", "base")
        (pid,) = [pid for pid, line in empty.processes().items() if line == nap.command]
        os.kill(pid, signal.SIGTERM)
        assert process.wait(60) == 0, process.stderr.read()
    assert shell(empty, "built", "cat /1 /2") == "first\nfirst\n"
