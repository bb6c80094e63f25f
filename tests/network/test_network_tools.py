"""Real clients work with no proxy variable, and fail by themselves when the policy says no."""

from dataclasses import dataclass

import pytest

from harness import need
from harness.internet import NEIGHBOUR, WEB
from harness.visitor import tally
from harness.web import PAGE

# The tools trust the test authority, and ignore any mirror or proxy that this machine's settings name.
SETTINGS = """
if env | grep -i _proxy; then exit 1; fi
export CURL_CA_BUNDLE=$PWD/authority.pem GIT_SSL_CAINFO=$PWD/authority.pem GIT_CONFIG_NOSYSTEM=1
export NODE_EXTRA_CA_CERTS=$PWD/authority.pem NPM_CONFIG_GLOBALCONFIG=/dev/null
export PIP_CERT=$PWD/authority.pem PIP_CONFIG_FILE=/dev/null
"""
PIP = (
    "python3 -m pip install --disable-pip-version-check --retries 1 --target . "
    "--index-url https://www.example.com/simple pebble >&2; python3 -c 'import pebble'"
)
NPM = (
    "npm install --no-audit --no-fund --no-update-notifier --fetch-retries 0 --prefix . "
    "--registry https://www.example.com/npm/ pebble >&2; node -e 'require(\"pebble\")'"
)
FETCH = "node -e 'fetch(\"https://www.example.com\").then(r => r.text()).then(t => process.stdout.write(t))'"
CLONE = "git clone -q {}://www.example.com/pebble.git; git -C pebble log --format=%s"


@dataclass
class Tool:
    program: str
    script: str
    output: str
    complaint: str


TOOLS = {
    "curl-http": Tool("curl", "curl -sS http://www.example.com", PAGE, "Could not resolve host"),
    "curl-https": Tool("curl", "curl -sS https://www.example.com", PAGE, "Could not resolve host"),
    "git-http": Tool("git", CLONE.format("http"), "pebble\n", "Could not resolve host"),
    "git-https": Tool("git", CLONE.format("https"), "pebble\n", "Could not resolve host"),
    "fetch": Tool("node", FETCH, PAGE, "ENOTFOUND"),
    "npm": Tool("npm", NPM, "pebble\n", "ENOTFOUND"),
    "pip": Tool("pip3", PIP, "pebble\n", "Name or service not known"),
}


@pytest.fixture(params=TOOLS)
def tool(request: pytest.FixtureRequest) -> Tool:
    return TOOLS[request.param]


def use(machine, internet, tool: Tool, *options: str) -> dict:
    need(tool.program)
    copy = ["--copy", internet.site.authority, "--timeout", "60"]
    return machine.report(*options, *copy, "--", "sh", "-ec", SETTINGS + tool.script)


def test_a_tool_works_with_no_sandbox(machine, internet, tool):
    need(tool.program)
    folder = machine.tree({"authority.pem": internet.site.authority.read_bytes()})
    done = machine.outside(["sh", "-ec", SETTINGS + tool.script], cwd=folder)
    assert done.stdout == tool.output, done.stderr


def test_a_tool_works_when_its_hosts_are_allowed(machine, internet, tool):
    report = use(machine, internet, tool, "--allow", "*.example.com")
    assert (report["stdout"], report["refused"]) == (tool.output, []), report


def test_a_tool_gives_up_when_they_are_not(machine, internet, tool):
    report = use(machine, internet, tool, "--allow", "example.org")
    assert report["status"] == "completed" and report["exit_code"] != 0, report
    assert tool.complaint in report["stderr"]
    assert set(tally(report["refused"])) == {("dns", "www.example.com")}
    assert (internet.visits(), internet.questions()) == ([], set())


@pytest.mark.parametrize("name", ["curl-https", "git-https", "pip"])
@pytest.mark.one_example
def test_a_tool_works_on_the_public_network_for_each_kind_of_user(any_machine, internet, name):
    report = use(any_machine, internet, TOOLS[name], "--net", "public")
    assert (report["stdout"], report["refused"]) == (TOOLS[name].output, []), report


def test_a_tool_gives_up_with_no_network(machine, internet):
    report = use(machine, internet, TOOLS["git-https"])
    assert report["exit_code"] == 128 and "Could not resolve host" in report["stderr"], report
    assert (internet.visits(), internet.questions()) == ([], set())


def test_the_report_names_the_second_host_that_pip_needed(machine, internet):
    report = use(machine, internet, TOOLS["pip"], "--allow", "www.example.com")
    assert report["exit_code"] == 1 and set(tally(report["refused"])) == {("dns", "files.example.com")}
    assert WEB in internet.visited() and NEIGHBOUR not in internet.visited()
