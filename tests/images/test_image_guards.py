"""Links that lead a mount astray, a user's groups, platforms, and destinations of COPY."""

import pytest

from harness import Ability
from harness.images import (
    ARCHITECTURE,
    build,
    busybox,
    layer,
    listing,
    refusal,
    shell,
    state_of,
    store,
    symlink,
)

pytestmark = pytest.mark.containment

FOREIGN = {"amd64": "arm64", "arm64": "amd64"}[ARCHITECTURE]
# Those that a launch sets, as they lie in /proc/sys.
SETTINGS = ["net/ipv4/ping_group_range", "net/ipv4/ip_unprivileged_port_start"]


@pytest.mark.parametrize(
    ("target", "destination", "below"),
    [
        ("/proc", "/data", "sys/"),
        ("/proc/sys", "/data", ""),
        ("proc", "/data/sys", ""),
        ("/", "/data/proc/sys", ""),
    ],
)
def test_a_link_cannot_lead_a_mount_onto_proc(native, target, destination, below):
    image = store(native, "astray", busybox(layer(symlink("data", target))))
    tree = native.tree({below + name: "mine" for name in SETTINGS})
    before = state_of(tree)
    words = ["run", "--image", image, "--mount", f"{tree}:{destination}:rw", "--", "true"]
    if native.can(Ability.OWN_KERNEL):
        # The launch uses nothing of that /proc.
        assert native.call(words).returncode == 0
    else:
        assert destination in refusal(native, *words)
    assert state_of(tree) == before


def test_a_link_can_lead_a_mount_elsewhere(native):
    image = store(native, "linked", busybox(layer(symlink("data", "/home/app"))))
    tree = native.tree({"note": "mine"})
    assert shell(native, image, "cat /home/app/note", "--mount", f"{tree}:/data:rw") == "mine"


def test_a_user_is_in_the_groups_that_the_image_lists(native):
    dockerfile = "FROM base\nRUN echo secret > /staff && chown 0:50 /staff && chmod 640 /staff\nUSER app\n"
    if not native.can(Ability.MANY_IDS):
        assert shell(native, store(native, "member", busybox(User="app")), "id -u; id -g") == "1234\n2345\n"
        return
    build(native, native.tree({"Dockerfile": dockerfile}), name="member")
    assert shell(native, "member", "id -G; cat /staff") == "2345 50\nsecret\n"


def test_a_user_with_a_named_group_is_in_no_other(caller):
    assert shell(caller, store(caller, "loner", busybox(User="app:app")), "id -G") == "2345\n"


@pytest.mark.parametrize("platform", ["$BUILDPLATFORM", f"linux/{ARCHITECTURE}"])
def test_a_build_knows_its_platform(caller, platform):
    dockerfile = f"FROM --platform={platform} base\nARG TARGETARCH\nRUN echo $TARGETARCH > /arch\n"
    build(caller, caller.tree({"Dockerfile": dockerfile}))
    assert shell(caller, "built", "cat /arch") == f"{ARCHITECTURE}\n"


def test_a_foreign_platform_is_refused(caller):
    tree = caller.tree({"Dockerfile": f"FROM --platform=linux/{FOREIGN} base\n"})
    message = refusal(caller, "image", "build", "-t", "foreign", tree)
    assert f"linux/{FOREIGN}" in message and f"linux/{ARCHITECTURE}" in message
    assert "foreign" not in listing(caller)


def test_a_destination_that_ends_in_a_dot_is_a_folder(caller):
    build(caller, caller.tree({"Dockerfile": "FROM base\nCOPY f /new/.\n", "f": "content"}))
    assert shell(caller, "built", "ls /new; cat /new/f") == "f\ncontent"
