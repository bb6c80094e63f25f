"""`arenite serve` and `arenite env`: the port, the token, the certificate and the options."""

import configparser
import json
import re
import signal
import ssl
import subprocess
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator

import openapi_spec_validator
import pytest
from databricks.sdk import errors

from harness import Host, Nap, Variant, binary, need, wait_for
from harness.server import Server

USE_SDK = """
import sys
from databricks.sdk import WorkspaceClient
from databricks.sdk.service.sandbox import Sandbox
api = WorkspaceClient(**dict(word.split("=") for word in sys.argv[1:])).sandbox
name = api.create_sandbox(Sandbox(), "same-name").name
print(api.execute_command(name, "echo", args=["streamed"]).stdout.read(), end="")
"""


@pytest.fixture
def machine() -> Iterator[Host]:
    with Host(Variant.of_caller()) as host:
        yield host


def refusal(host: Host, *args, **options) -> str:
    done = host.call(args, **options)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (125, "", 1), done.stderr
    return done.stderr


def operations(server) -> list[tuple[str, str]]:
    paths = server.json("GET", "/openapi.json")["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods]


def test_the_openapi_document_is_valid_and_its_routes_exist(server):
    openapi_spec_validator.validate(server.json("GET", "/openapi.json"))
    found = operations(server)
    assert {path.split("/")[1] for _, path in found} == {"api", "arenite"}
    for method, path in found:
        # A change to a workspace or a secret makes it if need be.
        makes_it = "/workspaces/" in path or (method.upper() == "PUT" and "/secrets/" in path)
        if "{" in path and not makes_it:
            status, _, body = server.request(
                method, re.sub(r"\{\w+\}", "1", path), update_mask="name", path="/x"
            )
            assert (status, json.loads(body)["error_code"]) == (404, "NOT_FOUND"), path


def test_every_route_needs_the_token(server, box):
    for method, path in operations(server):
        route = re.sub(r"{\w+}", "1", path.replace("{sandbox_id}", box.id))
        for credentials in ("", "Bearer wrong", f"Bearer {server.token}x", f"Basic {server.token}"):
            assert server.request(method, route, headers={"Authorization": credentials})[0] == 401, route
    with pytest.raises(errors.Unauthenticated):
        server.client(token="wrong").sandbox.get_sandbox(box.name)
    assert box.state() == "RUNNING"
    for public in ("/healthz", "/.well-known/databricks-config"):
        assert server.request("GET", public, headers={"Authorization": ""})[0] == 200


@pytest.mark.parametrize(
    ("field", "body"),
    [
        ("request body", b"{"),
        ("request body", b"[]"),
        ("request body", b"{} x"),
        ("request body", b'{"display_name": "\xff"}'),
        ("display_name", b'{"display_name": 3}'),
        ("spec.compute.cpu", b'{"spec": {"compute": {"cpu": "many"}}}'),
        ("spec.compute.memory_mib", b'{"spec": {"compute": {"memory_mib": 1.5}}}'),
        ("inactivity_timeout", b'{"spec": {"compute": {"inactivity_timeout": "5m"}}}'),
        ("custom_tags", b'{"metadata": {"custom_tags": {"a": ' + b"[" * 100_000 + b"}}}"),
    ],
    ids=range(9),
)
def test_a_wrong_body_is_a_400_that_names_the_field(server, field, body):
    status, _, answer = server.request("POST", "/api/2.0/sandboxes", body, sandbox_id="never")
    assert (status, json.loads(answer)["error_code"]) == (400, "INVALID_PARAMETER_VALUE")
    assert field in json.loads(answer)["message"]
    assert server.request("GET", "/api/2.0/sandboxes/never")[0] == 404


def test_other_databricks_services_are_plainly_absent(server):
    with pytest.raises(errors.NotFound, match="sandboxes only"):
        list(server.client().clusters.list())


def test_one_port_speaks_tls_too_and_only_its_own_authority_vouches_for_it(server):
    url = f"https://localhost:{server.port}/healthz"
    ours = ssl.create_default_context(cafile=server.env["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"])
    ours.verify_flags |= ssl.VERIFY_X509_STRICT
    assert urllib.request.urlopen(url, context=ours).status == 200
    assert ours.cert_store_stats()["x509_ca"] > 1
    with pytest.raises(urllib.error.URLError, match="CERTIFICATE_VERIFY_FAILED"):
        urllib.request.urlopen(url, context=ssl.create_default_context())


def test_the_operators_certificate_is_served_and_its_key_is_not_passed_on(machine):
    both = machine.folder() / "both.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=operator -addext subjectAltName=DNS:localhost"
    made = subprocess.run(
        [need("openssl"), *request.split(), "-keyout", "-"], capture_output=True, check=True
    )
    both.write_bytes(b"\xef\xbb\xbf" + made.stdout.replace(b"\n", b"\r\n"))
    with Server(machine, "--tls-cert", both, "--tls-key", both, "--tls-name", "localhost") as server:
        served = ssl.get_server_certificate(("127.0.0.1", server.port))
        assert served.encode() in made.stdout
        assert machine.outside([sys.executable, "-c", USE_SDK], server.env).stdout == "streamed\n"
        assert "PRIVATE" not in (machine.data_dir / "roots.pem").read_text()
    assert "--tls-key" in refusal(machine, "serve", "--tls-cert", both)
    assert "--tls-cert" in refusal(
        machine, "serve", "--listen", "0", "--tls-cert", "/etc/passwd", "--tls-key", both
    )


def test_secrets_are_closed_to_other_users_and_stay_out_of_the_log(server, box):
    box.output("true")
    data = server.host.data_dir
    assert [path.stat().st_mode & 0o777 for path in (data, data / "token", data / "authority.key")] == [
        0o700,
        0o600,
        0o600,
    ]
    assert server.token not in server.log.read_text()


def test_env_prints_what_a_shell_and_an_unchanged_program_need(own_server):
    script = f'eval "$({binary()} env)" && exec "$0" -c "$1"'
    others = {
        "DATABRICKS_CLIENT_ID": "x",
        "DATABRICKS_CLIENT_SECRET": "y",
        "DATABRICKS_HOST": "http://127.0.0.1:1",
    }
    assert (
        own_server.host.outside(["sh", "-c", script, sys.executable, USE_SDK], others).stdout == "streamed\n"
    )
    for sdk, prefixes in [("databricks", {"DATABRICKS", "GRPC"}), ("concave", {"CONCAVE"}), ("E2B", {"E2B"})]:
        assert {
            name.split("_")[0] for name in json.loads(own_server.output("env", "--json", "--only", sdk))
        } == prefixes


def test_a_profile_reaches_the_server_and_leaves_the_default_alone(own_server):
    file = own_server.host.home / ".databrickscfg"
    file.write_text(
        "[DEFAULT]\nhost = http://127.0.0.1:1\ntoken = other" + own_server.output("env", "--profile")
    )
    roots = {name: value for name, value in own_server.env.items() if name.startswith("GRPC")}
    assert (
        own_server.host.outside([sys.executable, "-c", USE_SDK, "profile=arenite"], roots).stdout
        == "streamed\n"
    )
    settings = configparser.ConfigParser()
    settings.read(file)
    assert settings["DEFAULT"]["token"] == "other"


@pytest.mark.parametrize("behind_proxy", [False, True])
def test_another_machine_gets_in_with_the_export_and_needs_tls(machine, behind_proxy):
    """Two network namespaces, joined by a veth pair, with nothing else in reach."""
    folder = machine.folder()
    need("nsenter")
    client = f"""
        until ip link show far >/dev/null 2>&1; do sleep 0.02; done
        ip addr add 192.0.2.2/24 dev far; ip link set far up
        cd /; . "{folder}/moved here/env.sh"
        "{sys.executable}" -c "$0"; {binary()} ls -q
        ARENITE_URL=http://192.0.2.1:7457 {binary()} ls -q 2>&1"""
    near = f"""
        {binary()} env --url https://192.0.2.1:7457 --export {folder}/out
        mv {folder}/out "{folder}/moved here"
        env -i PATH=$PATH unshare --net bash -ec "$0" "$1" &
        until [ "$(readlink /proc/$!/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do sleep 0.02; done
        ip link add near type veth; ip addr add 192.0.2.1/24 dev near; ip link set near up
        ip link set veth0 name far netns $!; wait $!"""
    options = ["--listen", "0.0.0.0:7457", "--tls-name", "192.0.2.1", "--data-dir", machine.data_dir]
    arguments = [
        "serve",
        *options,
        *["--behind-proxy"] * behind_proxy,
        "--",
        "sh",
        "-ec",
        near,
        client,
        USE_SDK,
    ]
    done = machine.call(arguments, loopback_only=True)
    assert done.stdout.splitlines()[:2] == ["streamed", "same-name"], done.stderr
    assert ("same-name" if behind_proxy else "must use https") in done.stdout.splitlines()[2]


def test_with_a_command_the_server_is_temporary_and_runs_beside_others(own_server):
    host, program = own_server.host, [sys.executable, "-c", USE_SDK + "sys.exit(7)"]
    pair = [host.popen(["serve", "--", *program], stdout=subprocess.PIPE) for _ in range(2)]
    assert [(process.communicate(timeout=120)[0], process.returncode) for process in pair] == [
        (b"streamed\n", 7)
    ] * 2
    assert (own_server.output("ls", "-q"), host.scratch_folders(), host.cgroups()) == ("", [], [])
    assert host.call(["serve", "--", "no-such-program"]).returncode == 127


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_temporary_server_leaves_no_sandbox_however_it_ends(machine, number):
    nap = Nap()
    script = f"{binary()} create a && {binary()} exec -d a {nap} && exec cat"
    with machine.running(["serve", "--", "sh", "-c", script], stdin=subprocess.PIPE) as serve:
        wait_for(nap.count)
        serve.send_signal(number)
        assert serve.wait(60) == (-number if number == signal.SIGKILL else 128 + number)
    wait_for(lambda: not machine.leftovers())


def test_a_folder_and_a_port_have_one_server_each(own_server):
    host = own_server.host
    assert "another server is running" in refusal(host, "serve", "--listen", "0")
    assert "--listen" in refusal(host, "serve", "--listen", str(own_server.port), "--data-dir", host.folder())
    assert own_server.output("ls", "-q") == ""


@pytest.mark.parametrize("command", [["env"], ["ls"], ["exec", "a", "--", "true"]])
def test_with_no_server_a_command_says_how_to_start_one(own_server, command):
    own_server.end(signal.SIGKILL)
    wait_for(lambda: not any(" serve " in line for line in own_server.host.processes().values()))
    assert "`arenite serve`" in refusal(own_server.host, *command)
    assert "`arenite serve`" in refusal(own_server.host, *command, env=own_server.env)


def test_the_server_never_falls_to_the_process_back_end(machine):
    script = f"echo 0 > /proc/sys/user/max_user_namespaces; exec {binary()} serve --listen 0"
    done = machine.outside(
        [need("unshare"), "--map-root-user", "sh", "-ec", script], {"ARENITE_BACKEND": "auto"}
    )
    assert (done.returncode, "native back end is unavailable" in done.stderr) == (125, True), done.stderr


def test_options_may_stand_in_a_file_saved_on_windows_and_flags_win(machine):
    need(machine.has_cgroups, "cgroups")
    text = '\ufeff# defaults\r\nmemory = "256M"\r\nCPUS = 1\r\npids = 99\r\ntls_name = ["a.test"]'
    (machine.data_dir / "arenite.toml").write_bytes(text.encode())
    with Server(machine, "--pids", "50") as server:
        made = server.json("POST", "/arenite/v1/sandboxes", {})
        assert (made["memory_bytes"], made["cpus"], made["pids"]) == (256 << 20, 1, 50)
    for text, words in [("lisen = 1", "lisen"), ('memory = "lots"', "512M"), ("\n\nmemory = ", "line 3")]:
        (machine.data_dir / "arenite.toml").write_text(text)
        assert words in refusal(machine, "serve", "--listen", "0")


@pytest.mark.one_host
def test_every_option_of_serve_is_a_key_of_the_file(host):
    options = re.findall(r"^ +(?:-\w, )?--([a-z-]+)", host.call(["serve", "--help"]).stdout, re.M)
    assert {"listen", "memory", "with", "behind-proxy"} <= set(options)
    data = host.folder()

    def refusal_of(key: str) -> str:
        # No option takes a table, so a key that is known gets as far as its value.
        (data / "arenite.toml").write_text(f"{key} = {{}}")
        return refusal(host, "serve", "--data-dir", data, "--", "true")

    for option in set(options) - {"help", "data-dir"}:
        assert re.search("write (a string or a number|true or false)", refusal_of(option)), option
    assert "no such option" in refusal_of("lisen")
    assert "give --data-dir" in refusal_of("data-dir")


def test_a_data_folder_of_a_newer_format_is_refused_untouched(machine):
    newer = machine.tree({"format": "1000\n"})
    assert "format" in refusal(machine, "serve", "--listen", "0", "--data-dir", newer)
    assert [path.name for path in newer.iterdir()] == ["format"]
