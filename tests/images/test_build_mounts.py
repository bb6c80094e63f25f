"""What a build takes from other stages, caches and secrets. test_like_buildkit.py has the plain cases."""

import base64
import json
import os

import pytest

from harness import Ability
from harness.images import build, file, layers, listing, refusal, shell, staging, store, succeed, symlink, tar

STAMP = "head -c 16 /dev/urandom | md5sum | cut -c -32"
CACHE = "--mount=type=cache,target=/cache"
SECRET = "--mount=type=secret,id=key"
VALUE = "open-sesame-1234"

everywhere = pytest.mark.also_on("native-user", "native-delegated", "gvisor-root")


def context(host, *lines: str, files: dict | None = None):
    return host.tree({"Dockerfile": "\n".join(lines) + "\n", **(files or {})})


def files_with(host, text: str) -> list:
    """The data folder's layers may be another id's, which only root can read."""
    found = (path for path in host.data_dir.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in found if os.access(path, os.R_OK) and text.encode() in path.read_bytes()]


@everywhere
def test_stages_and_every_kind_of_mount_work_and_leave_no_trace(native):
    tree = context(
        native,
        "FROM base AS maker",
        "RUN mkdir /made && echo made > /made/a && ln /made/a /made/b && chown 12:34 "
        "/made/a && chmod 600 /made/a",
        "FROM base",
        "COPY --from=maker /made /copied",
        f"RUN {CACHE},uid=1234 {SECRET} --mount=from=maker,source=/made,target=/m/stage,rw \\",
        "  --mount=source=note,target=/m/note --mount=type=tmpfs,target=/m/tmp <<EOF",
        "#!/bin/sh -e",
        "cat /m/stage/a /m/note > /out; wc -c < /run/secrets/key >> /out; echo cached > /cache/c",
        "rm /m/stage/a; touch /m/tmp/t; if echo 2> /dev/null > /m/note; then exit 1; fi",
        "EOF",
        f"RUN {CACHE},uid=1234 --mount=from=maker,target=/m cat /cache/c /m/made/a >> /out",
        "RUN ls /out /cache /m /run /workspace > /left 2> /dev/null || true",
        files={"note": "note\n"},
    )
    build(native, tree, "--no-cache", f"--secret=id=key,src={native.file('key', VALUE)}")
    assert shell(native, "built", "cat /out /left") == "made\nnote\n16\ncached\nmade\n/out\n"
    owner = "12:34" if native.can(Ability.MANY_IDS) else "0:0"
    assert shell(native, "built", "stat -c '%a %u:%g %h' /copied/b") == f"600 {owner} 2\n"
    assert (files_with(native, VALUE), staging(native), native.leftovers()) == ([], set(), {})


@everywhere
def test_a_step_on_an_empty_image_hides_none_of_the_usual_folders(native):
    lines = ["FROM scratch", "COPY --from=base /bin /bin", "RUN ls -d /root /home /workspace > /seen || true"]
    build(native, context(native, *lines))
    assert shell(native, "built", "cat /seen; stat -c %a /tmp") == "1777\n"


@pytest.mark.also_on("native-user")
def test_a_step_leaves_no_setting_of_ours_for_apt(empty_native):
    host = empty_native
    store(host, "base")
    build(host, context(host, "FROM base", "RUN mkdir -p /etc/apt/apt.conf.d", "RUN ls /etc/apt/* > /seen"))
    assert bool(shell(host, "built", "cat /seen")) != host.can(Ability.MANY_IDS)
    assert [path for layer in layers(host) for path in layer.rglob("*arenite*")] == []


@everywhere
@pytest.mark.containment
def test_no_link_leads_a_copy_a_mount_or_an_archive_to_the_host(native):
    outside = native.tree({"secret": "host's"})
    archive = tar(symlink("door", outside), file("door/written", "x"))
    start = [
        "FROM base AS a",
        f"RUN ln -s {outside} /door && ln -s ../../../../../../../..{outside} /up",
        "FROM a",
    ]
    for step in [
        "COPY --from=a /door/secret /",
        "COPY --from=a /up/secret /",
        f"COPY --from=host {outside}/secret /",
        "RUN --mount=from=a,source=/door/secret,target=/m true",
        "RUN --mount=from=a,source=/up/secret,target=/m true",
        f"RUN --mount=source={outside}/secret,target=/m true",
    ]:
        said = refusal(native, "image", "build", "-t", "no", context(native, *start, step))
        assert "line 4" in said and "secret" in said and ("not in" in said or "no such file" in said)
    lines = [*start, f"RUN mkdir -p {outside}", "ADD a.tar /x"]
    build(native, context(native, *lines, files={"a.tar": archive}))
    assert shell(native, "built", f"ls {outside}") == "written\n"
    assert os.listdir(outside) == ["secret"]


def test_files_of_the_host_image_can_be_copied_and_mounted(caller):
    lines = [
        "FROM host AS a",
        "RUN echo 1 > /usr/local/made",
        "FROM base",
        "COPY --from=a /usr/local/made /a",
    ]
    build(caller, context(caller, *lines, "RUN --mount=from=a,source=/usr/local/made,target=/m cp /m /b"))
    assert shell(caller, "built", "cat /a /b") == "1\n1\n"


def test_a_root_file_system_can_be_added_without_breaking_the_sandbox(caller):
    archive = tar(
        file("etc/resolv.conf", "theirs"), file("proc/x"), file("dev/null", "x"), file("etc/own", "own")
    )
    build(caller, context(caller, "FROM base", "ADD r.tar /", files={"r.tar": archive}))
    assert shell(caller, "built", "cat /etc/own /dev/null; cut -c -10 /etc/resolv.conf") == "ownnameserver\n"


def test_a_damaged_archive_is_refused(caller):
    tree = context(caller, "FROM base", "ADD r.tar /", files={"r.tar": tar(file("big", "x" * 9000))[:2048]})
    assert "cut short" in refusal(caller, "image", "build", "-t", "no", tree)


def test_a_step_runs_again_when_what_it_mounts_or_copies_changes(caller):
    lines = ["FROM base AS a", "COPY 1 /", "FROM base", f"RUN --mount=source=2,target=/m {STAMP} > /a"]
    lines += [f"RUN --mount=from=a,target=/m {STAMP} > /b", "COPY --from=a /1 /c"]
    tree = context(caller, *lines, files={"1": "one", "2": "two"})

    def rebuild() -> list[str]:
        build(caller, tree)
        return shell(caller, "built", "cat /a /b /c").split()

    first = rebuild()
    (tree / "other").touch()
    assert rebuild() == first
    (tree / "1").write_text("new")
    second = rebuild()
    assert (second[0], second[2]) == (first[0], "new") and second[1] != first[1]
    (tree / "2").write_text("new")
    assert rebuild()[0] != first[0]


def test_an_images_triggers_run_in_the_next_build_alone(caller):
    build(
        caller, context(caller, "FROM base", "ONBUILD ARG A", "ONBUILD RUN echo $A >> /count"), name="parent"
    )
    assert listing(caller)["parent"]["on_build"] == ["ARG A", "RUN echo $A >> /count"]
    assert "warning" not in build(caller, context(caller, "FROM parent"), "--build-arg=A=1", name="child")
    build(caller, context(caller, "FROM child"))
    assert shell(caller, "built", "cat /count") == "1\n"


def test_a_cache_outlasts_builds_and_failures_until_it_is_cleared(empty):
    store(empty, "base")

    def add(word: str, *options: str) -> list[str]:
        step = f"RUN {CACHE} touch /cache/{word} && ls /cache > /seen"
        build(empty, context(empty, "FROM base", step), *options)
        return shell(empty, "built", "cat /seen").split()

    assert add("a") == ["a"]
    failing = context(empty, "FROM base", f"RUN {CACHE} mv /cache/a /cache/b && false")
    assert "code 1" in refusal(empty, "image", "build", "-t", "built", failing)
    assert add("c") == ["b", "c"]
    assert add("d", "--no-cache") == ["d"]
    succeed(empty, "image", "rm", "built")
    assert add("e") == ["e"]


def test_a_cache_keeps_its_files_and_its_owner_when_its_layers_are_merged(caller):
    steps = [f"RUN {CACHE},id=long,uid=7 echo {number} >> /cache/log" for number in range(17)]
    last = f"RUN {CACHE},id=long,uid=7 (stat -c %u /cache; wc -l < /cache/log) > /out"
    build(caller, context(caller, "FROM base", *steps, last))
    assert shell(caller, "built", "cat /out") == f"{7 if caller.can(Ability.MANY_IDS) else 0}\n17\n"


def test_a_secret_reaches_no_layer_log_or_cache_key(served):
    host = served.host
    store(host, "base")
    step = f"RUN {SECRET} {SECRET},env=KEY cat /run/secrets/key; echo =$KEY=; echo $KEY | md5sum > /sum"
    tree = context(host, "FROM base AS first", step, "FROM first", "RUN false")

    def send(value: str) -> str:
        words = ["image", "build", "-t", "built", "--target=first", "--secret=id=key,env=MINE", tree]
        return succeed(
            host, *words, env={"ARENITE_URL": served.url, "ARENITE_TOKEN": served.token, "MINE": value}
        ).stderr

    said = send(VALUE)
    assert "****=****=" in said and VALUE not in said
    assert shell(host, "built", f"echo {VALUE} | md5sum | cmp - /sum; ls /run") == "scripts\n"
    assert "(cached)" in send("another value")
    assert files_with(host, VALUE) == [] and VALUE not in served.log.read_text()


def test_the_route_takes_secrets_up_to_their_limit(served):
    store(served.host, "base")
    archive = tar(file("Dockerfile", f"FROM base\nRUN {SECRET},required wc -c /run/secrets/key"))

    def send(header: str) -> tuple[int, bytes]:
        headers = {"Arenite-Build-Secrets": header}
        status, _, body = served.request("POST", "/arenite/v1/images:build", archive, headers, name="built")
        return status, body

    def sized(size: int) -> str:
        return json.dumps({"key": base64.b64encode(b"x" * size).decode()})

    assert b"is required" in send("{}")[1]
    assert b"262144 /run" in send(sized(256 << 10))[1]
    status, body = send(sized((256 << 10) + 1))
    assert status == 400 and b"256 KiB" in body
    status, body = send(json.dumps({"key": VALUE}))
    assert status == 400 and b"base64" in body and VALUE.encode() not in body


@pytest.mark.parametrize(
    ("spec", "cause"),
    [(VALUE, "id=ID"), ("src=a", "id=ID"), ("id=a,src=/absent", "/absent"), ("id=a,env=UNSET", "not set")],
)
def test_a_secret_that_cannot_be_read_is_refused(caller, spec, cause):
    said = refusal(caller, "image", "build", "-t", "no", f"--secret={spec}", context(caller, "FROM base"))
    assert cause in said and VALUE not in said


def test_mount_points_that_lie_very_deep_are_refused_at_once(caller):
    tree = context(caller, "FROM base", f"RUN --mount=type=tmpfs,target={'/a' * 2000} true")
    assert "too deep" in refusal(caller, "image", "build", "-t", "no", tree)


@pytest.mark.also_on("native-delegated")
def test_a_user_with_a_high_id_owns_what_is_given_to_it(native):
    lines = ["FROM base", "COPY --chown=1000670000:70000 big /d/", "ADD a.tar /d/", "USER 1000670000:70000"]
    lines += ["WORKDIR /d/w", f"RUN {CACHE},uid=1000670000 touch /cache/a own"]
    files = {"big": "x" * 600_000, "a.tar": tar(file("packed", uid=1000670000, gid=70000))}
    build(native, context(native, *lines, files=files))
    found = shell(native, "built", "stat -c %u:%g /d /d/big /d/packed . own | uniq; wc -c < /d/big")
    assert found == "1000670000:70000\n600000\n"


def test_a_copy_past_the_disk_limit_fails_and_says_why(caller):
    tree = context(caller, "FROM base", "COPY . /c", files={str(name): "x" * 200_000 for name in range(100)})
    said = refusal(caller, "image", "build", "-t", "no", "--disk=8M", tree)
    assert "space" in said or "disk" in said
