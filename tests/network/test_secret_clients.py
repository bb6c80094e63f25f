"""`run`, batches and `mcp` use secrets with no server, and real clients need no change."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness import images, need
from harness.mcp_client import on_stdio
from harness.secrets import BOTH, HOST, PLAIN_VALUE, STRANGER, curl, set_secret
from harness.web import PAGE

REAL = f"Bearer {PLAIN_VALUE}"
BASIC = "Basic " + base64.b64encode(f"me:{PLAIN_VALUE}".encode()).decode()
SITE = "www.example.com"

# The tools ignore any mirror or proxy that this machine's settings name.
SETTINGS = "export GIT_CONFIG_NOSYSTEM=1 NPM_CONFIG_GLOBALCONFIG=/dev/null PIP_CONFIG_FILE=/dev/null\n"
# The program, the login that the site wants, the script, and what that prints.
TOOLS = {
    "git": (
        "git",
        BASIC,
        f"git clone -q https://me:$KEY@{SITE}/pebble.git; git -C pebble log --format=%s",
        "pebble\n",
    ),
    "pip": (
        "pip3",
        BASIC,
        "printf 'default login me password %s' $KEY > ~/.netrc; "
        "python3 -m pip install --disable-pip-version-check --retries 0 --target . "
        f"--index-url https://me:$KEY@{SITE}/simple pebble >&2; python3 -c 'import pebble'",
        "pebble\n",
    ),
    "npm": (
        "npm",
        REAL,
        f"printf '//%s/:_authToken=${{KEY}}\\n' {SITE} files.example.com > .npmrc; "
        "npm install --no-audit --no-fund "
        f"--no-update-notifier --fetch-retries 0 --prefix . --registry https://{SITE}/npm/ pebble >&2; "
        "node -e 'require(\"pebble\")'",
        "pebble\n",
    ),
    "fetch": (
        "node",
        REAL,
        f'node -e \'fetch("https://{SITE}", {{headers: {{authorization: `Bearer ${{process.env.KEY}}`}}}})'
        ".then(r => r.text()).then(t => process.stdout.write(t))'",
        PAGE,
    ),
}
PYTHON_CLIENTS = f"""
import httpx, os, requests, ssl, urllib.request
url, headers = "https://{HOST}:{BOTH}/", {{"Authorization": "Bearer " + os.environ["KEY"]}}
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
urllib.request.urlopen(urllib.request.Request(url, headers=headers), context=strict).read()
requests.get(url, headers=headers).raise_for_status()
httpx.get(url, headers=headers).raise_for_status()
"""


@pytest.mark.parametrize("name", TOOLS)
def test_a_tool_logs_in_with_the_placeholder(fresh_machine, internet, api, name):
    program, internet.site.login, script, output = TOOLS[name]
    need(program)
    set_secret(fresh_machine, "KEY", PLAIN_VALUE, "*.example.com")
    assert (
        fresh_machine.output("--secret", "KEY", "--", "sh", "-ec", SETTINGS + script, env=api.env) == output
    )


def test_pythons_clients_trust_the_authority(fresh_machine, api):
    set_secret(fresh_machine, "KEY", PLAIN_VALUE, HOST)
    options = ["--secret", "KEY", "--python", sys.executable, "--timeout", "0"]
    fresh_machine.output(*options, "-c", PYTHON_CLIENTS, env=api.env)
    assert api.take_logins() == [REAL] * 3


@pytest.mark.containment
def test_on_each_back_end_only_the_host_gets_the_value_and_the_images_roots_stay(any_machine, internet, api):
    placeholder = set_secret(any_machine, "KEY", PLAIN_VALUE, HOST)
    own = any_machine.file("own.pem", internet.site.authority.read_text())
    script = f"{curl()}; {curl(host=STRANGER)}; echo; cat $GIT_SSL_CAINFO /etc/ssl/certs/ca-certificates.crt"
    options = ["--secret", "KEY", "--net", "public", "--copy", own, "-e", "SSL_CERT_FILE=own.pem"]
    report = any_machine.report(*options, "--", "sh", "-ec", script, env=api.env)
    answers, _, certificates = report["stdout"].partition("\n")
    assert answers == f"<Bearer {placeholder}>" * 2, report["stderr"]
    assert api.take_logins() == [REAL, f"Bearer {placeholder}"]
    assert report["secrets_used"] == [{"secret": "KEY", "host": HOST, "count": 1}]
    _authority, *roots = certificates.split("-----END CERTIFICATE-----\n")[:-1]
    assert roots and roots[: len(roots) // 2] == roots[len(roots) // 2 :]


def test_an_image_without_roots_gets_the_machines(fresh_machine):
    set_secret(fresh_machine, "KEY", PLAIN_VALUE, HOST)
    image = images.store(fresh_machine, "bare")
    count = images.shell(fresh_machine, image, "grep -c BEGIN $REQUESTS_CA_BUNDLE", "--secret", "KEY")
    assert int(count) == Path("/etc/ssl/certs/ca-certificates.crt").read_text().count("BEGIN") + 1


def test_a_secret_opens_its_hosts_only_if_no_option_says_what_to_allow(fresh_machine, api):
    set_secret(fresh_machine, "KEY", PLAIN_VALUE, HOST)
    script = (
        "; ".join(f"{curl('/', '-k -o /dev/null', host=it)} && echo {it}" for it in (HOST, STRANGER))
        + "; true"
    )
    for options, reached in [
        ([], [HOST]),
        (["--net", "none"], []),
        (["--deny", HOST], []),
        (["--allow", STRANGER], [STRANGER]),
    ]:
        assert (
            fresh_machine.output("--secret", "KEY", *options, "--", "sh", "-c", script, env=api.env).split()
            == reached
        )


def test_a_run_without_the_option_gets_nothing_for_the_placeholder(fresh_machine, api):
    placeholder = set_secret(fresh_machine, "KEY", PLAIN_VALUE, HOST)
    script = f'test -z "$KEY$SSL_CERT_FILE"; KEY={placeholder}; {curl("/", "-k")}'
    fresh_machine.output("--allow", HOST, "--", "sh", "-ec", script, env=api.env)
    assert api.take_logins() == [f"Bearer {placeholder}"]


def test_a_header_whose_name_has_the_value_is_dropped(fresh_machine, api):
    set_secret(fresh_machine, "KEY", PLAIN_VALUE, HOST)
    script = f"{curl('/as-name', '-i')}; KEY=harmless; {curl('/as-name', '-i')}"
    printed = fresh_machine.output("--secret", "KEY", "--", "sh", "-ec", script, env=api.env)
    assert [line for line in printed.splitlines() if line.startswith("x-")] == ["x-harmless: 1"]


def test_a_change_holds_for_a_run_that_is_under_way(fresh_machine, api):
    placeholder = set_secret(fresh_machine, "KEY", PLAIN_VALUE, HOST)
    argv = ["run", "--secret", "KEY", "--", "sh", "-c", f"while read -r _; do {curl()}; echo; done"]
    with fresh_machine.running(argv, env=api.env, stdin=subprocess.PIPE, bufsize=0) as run:

        def request() -> None:
            run.stdin.write(b"\n")
            assert run.stdout.readline().decode() == f"<Bearer {placeholder}>\n"

        request()
        set_secret(fresh_machine, "KEY", "another-value")
        request()
        fresh_machine.call(["secret", "rm", "KEY"])
        request()
        run.communicate(timeout=60)
    fresh_machine.wait_for_finishers()
    assert api.take_logins() == [REAL, "Bearer another-value", f"Bearer {placeholder}"]


def test_each_job_of_a_batch_has_the_secret(fresh_machine, api):
    set_secret(fresh_machine, "KEY", PLAIN_VALUE, HOST)
    jobs = (json.dumps({"command": curl(), "timeout": 0}) + "\n") * 4
    reports = fresh_machine.output("--secret", "KEY", "--batch", "-", "-j", "2", input=jobs, env=api.env)
    assert [json.loads(line)["secrets_used"][0]["count"] for line in reports.splitlines()] == [1] * 4
    assert api.take_logins() == [REAL] * 4 and PLAIN_VALUE not in reports


def test_mcp_gives_each_sandbox_the_secret(fresh_machine, api):
    placeholder = set_secret(fresh_machine, "KEY", PLAIN_VALUE, HOST)
    with on_stdio(fresh_machine, "--secret", "KEY", env=api.env) as agent:
        assert f"<Bearer {placeholder}>" in agent.sh(curl())
        assert "was refused" in agent.complains("run_command", command=curl(host=STRANGER))
    assert api.take_logins() == [REAL]
