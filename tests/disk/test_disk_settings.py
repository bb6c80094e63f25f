"""Where a disk limit comes from, and how it is shown."""

from collections.abc import Iterator

import pytest

from harness import Variant, wait_for
from harness.disks import MIB, DiskHost, Sandbox, error_of, listed, refusal
from harness.server import Server

GIB = 1 << 30
FIELDS = ["disk_bytes", "home_disk_bytes", "inodes", "home_inodes"]
DEFAULTS = [10 * GIB, 100 * GIB, 10 * GIB // 8192, 100 * GIB // 8192]


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    with DiskHost(Variant.of_caller()) as host, Server(host) as running:
        yield running


def limits(sandbox: Sandbox) -> list[int]:
    details = sandbox.inspect()
    return [details[field] for field in FIELDS]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", DEFAULTS),
        ("--disk 8M", [8 * MIB, 8 * MIB, 1024, 1024]),
        ("--disk 16M --home-disk 32M", [16 * MIB, 32 * MIB, 2048, 4096]),
        ("--home-disk 32M", [DEFAULTS[0], 32 * MIB, DEFAULTS[2], 4096]),
        ("--inodes 500", [*DEFAULTS[:2], 500, 500]),
        ("--disk 16M --inodes 500 --home-inodes 900", [16 * MIB, 16 * MIB, 500, 900]),
    ],
)
def test_what_is_not_given_follows_from_what_is(server, options, expected):
    sandbox = Sandbox.create(server, *options.split())
    assert limits(sandbox) == expected
    assert sandbox.output("echo ok | tee a > /tmp/b; cat a /tmp/b") == "ok\nok\n"
    sandbox.do("rm")


def test_the_api_takes_each_field(server):
    given = dict(zip(FIELDS, [16 * MIB, 24 * MIB, 700, 800], strict=True))
    made = server.json("POST", "/arenite/v1/sandboxes", given)
    assert {field: made[field] for field in FIELDS} == given
    server.output("rm", made["name"])


def test_a_limit_that_is_too_small_or_no_number_is_refused(server):
    before = listed(server)
    for option in ("--disk", "--home-disk"):
        for size in ("0", "8191K"):
            assert "8" in refusal(server, "create", option, size)
        assert option in refusal(server, "create", option, "lots")
    for option in ("--inodes", "--home-inodes"):
        for count in ("0", "-1", "many"):
            assert "inodes" in refusal(server, "create", f"{option}={count}")
    for field in FIELDS:
        assert error_of(server, "POST", "sandboxes", {field: 0})[0] == "INVALID_PARAMETER_VALUE"
    assert listed(server) == before
    assert "8" in server.host.refusal("--disk", "1M", "--", "true")
    assert "inodes" in server.host.refusal("--inodes", "0", "--", "true")


def test_a_servers_defaults_come_from_its_file_and_its_options():
    with DiskHost(Variant.of_caller()) as host:
        settings = 'disk = "16M"\nhome-disk = "24M"\nhome-inodes = 900\ndisk-reserve = "10M"\n'
        (host.seen(host.data_dir) / "arenite.toml").write_text(settings)
        with Server(host, "--home-disk", "32M") as server:
            first = Sandbox.create(server)
            assert limits(first) == [16 * MIB, 32 * MIB, 2048, 900]
            assert limits(Sandbox.create(server, "--disk", "40M"))[:2] == [40 * MIB, 40 * MIB]
            server.end()
            server.start("--inodes", "600")
            assert (limits(first)[2], limits(Sandbox.create(server))[2]) == (2048, 600)


@pytest.mark.parametrize("options", ["", "--disk 64M"])
def test_inspect_shows_what_the_home_and_the_rest_take(server, options):
    sandbox = Sandbox.create(server, *options.split())

    def whole_tens_of_mib() -> list[int]:
        usage = sandbox.inspect()["usage"]
        return [usage[field] // (10 * MIB) for field in ("home_disk_bytes", "disk_bytes")]

    assert whole_tens_of_mib() == [0, 0]
    sandbox.output("head -c 21M /dev/urandom > a; head -c 11M /dev/urandom > /tmp/b")
    wait_for(lambda: whole_tens_of_mib() == [2, 1], "the figures to rise")
    sandbox.output("rm a")
    wait_for(lambda: whole_tens_of_mib() == [0, 1], "a figure to fall")
    sandbox.do("rm")
