"""How a compose file is read: its syntax, its variables, and what is refused. Nothing is made here."""

import http.server
import json
import threading
from typing import Any

import pytest

from harness.teams import complaint, error

PLAN = "/arenite/v1/groups:plan"


def request(who, text: str, files: dict[str, str] | None = None, variables=None, **options: Any) -> dict:
    """With all that the server asks for, as a client adds it."""
    files, variables = {"/p/compose.yaml": text, **(files or {})}, variables or {}
    body = {"name": "g", "compose_files": ["/p/compose.yaml"], "files": {}, "variables": {}, **options}
    while True:
        status, _, content = who.request("POST", PLAN, body)
        answer = json.loads(content)
        if status != 200 or not (answer["wanted_files"] or answer["wanted_variables"]):
            return body
        body["files"] |= {path: files.get(path) for path in answer["wanted_files"]}
        body["variables"] |= {name: variables.get(name) for name in answer["wanted_variables"]}


def plan(who, *args: Any, **options: Any) -> dict:
    return who.json("POST", PLAN, request(who, *args, **options))


def refusal(who, *args: Any, **options: Any) -> str:
    code, message = error(who, "POST", PLAN, request(who, *args, **options))
    assert code == "INVALID_PARAMETER_VALUE", message
    return message


def one(keys: str) -> str:
    return f"services: {{a: {{image: host, {keys}}}}}"


def test_variables_are_substituted_in_values_and_the_clients_win_over_the_env_file(owner):
    cases = {
        "$SET/${SET}x": "own/ownx",
        "$FILED $BOTH": "filed own",
        "${EMPTY:-a}${EMPTY-b}${UNSET-c}${SET:-d}": "acown",
        "${EMPTY:+a}${EMPTY+b}${UNSET+c}${SET:+d}": "bd",
        "${UNSET:-${ALSO:-$SET}}": "own",
        '${UNSET:-{"a": 1}}': '{"a": 1}',
        "$$SET $${SET} 5$ $1 $(x)": "$SET ${SET} 5$ $1 $(x)",
        "${SET:?needed}${EMPTY?needed}$DOLLAR": "own$SET",
        "<$UNSET>": "<>",
        "$COMPOSE_PROJECT_NAME": "g",
    }
    text = json.dumps({"services": {"a": {"image": "host", "command": list(cases), "labels": {"$SET": ""}}}})
    variables = {"SET": "own", "BOTH": "own", "EMPTY": "", "DOLLAR": "$SET"}
    planned = plan(owner, text, {"/p/.env": "FILED=filed\nBOTH=filed\n"}, variables)
    assert planned["services"]["a"]["command"] == list(cases.values())
    assert planned["services"]["a"]["tags"] == {"$SET": ""}
    assert planned["warnings"] == ["the variable UNSET is not set, so it stands for nothing"]


def test_an_env_file_has_quotes_comments_and_substitution(owner):
    lines = r"""
        # A comment
        export PLAIN = a b#c # comment
        SINGLE='$PLAIN \n \' #' # comment
        DOUBLE="${PLAIN}\t\"\$PLAIN\\"
        LINES="one
two"
        YAML: style
        EMPTY=
        INHERITED
        ABSENT
        OVERRIDDEN=file
        REMOVED=file
    """
    files = "env_file: [a.env, {path: b.env, format: raw}, {path: c.env, required: false}]"
    text = one(f"{files}, environment: {{OVERRIDDEN: 1.10, REMOVED: null, FLAG: True, OCTAL: 010, OWN: }}")
    variables = {"INHERITED": "own", "OWN": "own"}
    planned = plan(owner, text, {"/p/a.env": lines, "/p/b.env": 'RAW="$x" # y\n'}, variables)
    assert planned["services"]["a"]["envs"] == {
        "PLAIN": "a b#c",
        "SINGLE": r"$PLAIN \n ' #",
        "DOUBLE": 'a b#c\t"$PLAIN\\',
        "LINES": "one\ntwo",
        "YAML": "style",
        "EMPTY": "",
        "INHERITED": "own",
        "RAW": '"$x" # y',
        "OVERRIDDEN": "1.10",
        "FLAG": "True",
        "OCTAL": "010",
        "OWN": "own",
    }
    said = refusal(owner, one("env_file: a.env"), {"/p/a.env": 'A=1\nB="secret\n'})
    assert said == 'cannot use "/p/a.env": line 2: a quote is not closed'


def test_anchors_merge_keys_and_extensions(owner):
    text = """
x-first: &first {image: host, user: first, x-note: "${NOT_READ}"}
x-second: &second {user: second, working_dir: /second, mem_limit: 0.5gb}
x-unread: ${UNSET:?never looked at}
services:
  a:
    <<: [*first, *second]
    working_dir: /own
    command: &words sh -c "echo 'a  b' \\"c\\"" '' d\\ e
  b: {<<: *first, entrypoint: *words}
"""
    a, b = plan(owner, text)["services"].values()
    assert (a["user"], a["working_dir"], a["memory_bytes"]) == ("first", "/own", 512 << 20)
    assert a["command"] == b["entrypoint"] == ["sh", "-c", "echo 'a  b' \"c\"", "", "d e"]


def test_several_files_include_extends_and_profiles(owner):
    text = """
include: [../common/compose.yaml]
services:
  a:
    extends: {file: ../common/base.yaml, service: base}
    environment: [OWN=a, BOTH=a]
    command: [one]
    depends_on: {db: {}, debug: {required: false}}
    links: ["db:store"]
  debug: {extends: a, profiles: [debug], depends_on: {debug: {required: false}}, env_file: debug.env}
"""
    files = {
        "/common/compose.yaml": "services: {db: {build: db, environment: [A=$A, B=$B]}}",
        "/common/.env": "A=shared\nB=shared",
        "/common/base.yaml": "services: {base: {build: {target: t}, environment: {BASE: b, BOTH: b}}}",
        "/p/.env": "A=top",
        "/elsewhere/over.yaml": "services: {a: {command: [two], environment: {OWN: over}, env_file: o.env}}",
        "/p/o.env": "MORE=o",
    }
    both = ["/p/compose.yaml", "/elsewhere/over.yaml"]
    a, db = plan(owner, text, files, compose_files=both)["services"].values()
    assert a["envs"] == {"BASE": "b", "BOTH": "a", "OWN": "over", "MORE": "o"}
    assert (a["command"], a["depends_on"]) == (["two"], {"db": "started"})
    assert (a["image"], a["build"]["context"], a["build"]["target"]) == ("g-a:compose", "/common", "t")
    assert (db["envs"], db["build"]["context"]) == ({"A": "top", "B": "shared"}, "/common/db")
    assert db["networks"] == {"default": ["db", "store"]}
    assert 'there is no file "/p/debug.env"' in refusal(owner, text, files, profiles=["debug"])


BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))

REFUSED = {
    one("privileged: true"): "services.a.privileged: privileged mode would open the host",
    one("volumes: ['/run/docker.sock:/s']"): 'mounting the socket "/run/docker.sock" would open the host',
    one("volumes: [{type: bind, source: ., target: /s}]"): 'mounting the path "/p" would open the host',
    one("network_mode: host"): "services.a.network_mode: `host` would open the host's network",
    one("pid: host"): "services.a.pid: the host's namespace would open the host",
    one("cap_add: [CHOWN, SYS_ADMIN]"): "services.a.cap_add: the capability SYS_ADMIN would open the host",
    one("security_opt: [seccomp=unconfined]"): '"seccomp=unconfined" would open the host',
    one("extra_hosts: ['h:host-gateway']"): "host-gateway would open the host",
    one("devices: [/dev/kvm]"): "services.a.devices: a sandbox gets no GPU or other device",
    one("volumes: ['data:/data']"): 'the volume "data" is not defined',
    one("volumes: ['v:/v']") + "\nvolumes: {v: {driver: nfs}}": "volumes.v.driver: only local",
    one("volumes: ['v:/v']") + "\nvolumes: {v: {driver_opts: {device: /etc}}}": "driver_opts.device",
    one("volumes: ['v:/v']") + "\nvolumes: {v: {name: a/b}}": 'invalid name "a/b" for a volume',
    one("volumes: ['v:/sys']") + "\nvolumes: {v: {}}": "which the sandbox needs",
    one("networks: [n]") + "\nnetworks: {n: {external: true}}": "networks.n.external: a group shares no",
    one("networks: [n]") + "\nnetworks: {n: {internal: '$UNSET'}}": "n.internal: write true or false",
    one("networks: [n]"): '"n" is not among the file\'s `networks`',
    one("networks: {default: {ipv4_address: 10.0.0.2}}"): "default.ipv4_address: the server chooses",
    one(
        "comand: x, healthcheck: {tset: x}"
    ): "healthcheck.tset: this key is unknown, or not supported; also, ",
    one("deploy: {replicas: 2}"): "services.a.deploy.replicas: a service has exactly one sandbox",
    one("mem_limit: 1g, deploy: {resources: {limits: {memory: 2g}}}"): "sets this limit twice",
    one("mem_limit: lots"): "services.a.mem_limit: write a size",
    one("mem_limit: 1k"): "services.a: invalid memory_bytes",
    one("cpus: nan"): "services.a: invalid cpus",
    one("platform: windows/amd64"): "services.a.platform: the server runs only linux/",
    one("command: a && b"): "services.a.command: `&` needs a shell",
    one("environment: {A: [1]}"): "services.a.environment.A: write one value",
    one("working_dir: app"): "write an absolute path",
    one("user: '${U:?say who}'"): "the variable U needs a value: say who",
    one("user: '${U'"): "has no `}`",
    one("depends_on: [b]"): 'services.a.depends_on: "b" is not a service',
    one("depends_on: [a]"): "there is a circle, so these could never start: a",
    one("extends: a"): "extend each other in a circle",
    one("user: a, user: b"): 'line 1: the key "user" is there twice',
    one("ports: !reset []"): "the tag !reset is not supported",
    "include: [compose.yaml]": "include each other in a circle",
    "services: {a_b: {image: host}, a-b: {image: host}}": "would have the same sandbox",
    "services: {a: {}}": "the service needs an image, or `build`",
    "services: {a: {image: 'Not a name'}}": "services.a: invalid image",
    "services:\n  a:\n image: [": "line 3",
    "": "0 are enabled",
    "[1]": "write a mapping",
    "a: " + "[" * 100 + "]" * 100: "nested over 64 deep",
    BOMB: "grow to over 16 MiB",
    "#" * (1 << 20) + "\n": "is over 1 MiB",
    json.dumps({"services": {f"s{n}": {"image": "host"} for n in range(101)}}): "a group takes 1 to 100",
}


def test_what_cannot_be_followed_is_refused_by_name(owner):
    assert plan(owner, one("init: true, privileged: false, cap_add: [CHOWN], expose: [80]"))["warnings"] == []
    said = {words: refusal(owner, text) for text, words in REFUSED.items()}
    assert {words: message for words, message in said.items() if words not in message} == {}


def test_a_long_folder_counts_for_each_path_that_begins_with_it(owner):
    long = "/" + "x" * 100_000
    in_home = one(f"env_file: {json.dumps(['~'] * 200)}")
    assert "over 16 MiB" in refusal(owner, in_home, variables={"HOME": long})
    path = f"{long}/compose.yaml"
    for text in (
        one(f"env_file: {json.dumps(['a'] * 200)}"),
        json.dumps({"include": [{"path": ["a"] * 200}]}),
        json.dumps({"services": {f"s{n}": {"build": {}} for n in range(200)}}),
    ):
        assert "over 16 MiB" in refusal(owner, "", {path: text}, compose_files=[path])


def test_only_the_owner_may_allow_the_host_and_what_differs_is_warned_of(owner, server):
    text = one("privileged: true, volumes: ['./a:/a:ro', '~/b:/b'], ports: ['80:80'], read_only: true")
    planned = plan(owner, text, variables={"HOME": "/home/me"}, allow_host=True)
    assert planned["services"]["a"]["mounts"] == [
        {"source": "/p/a", "destination": "/a", "writable": False},
        {"source": "/home/me/b", "destination": "/b", "writable": True},
    ]
    keys = [warning.partition(":")[0] for warning in planned["warnings"]]
    assert keys == ["services.a.ports", "services.a.read_only", "services.a.privileged"]
    body = request(owner, text, variables={"HOME": "/home/me"}, allow_host=True)
    for route in (PLAN, "/arenite/v1/groups"):
        assert error(server, "POST", route, body)[0] == "PERMISSION_DENIED"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_command_finds_its_files_however_they_were_saved(owner, encoding):
    files = {
        "My Shop/compose.yaml": "include: [../db/c.yml]\nServices:\n  a:\n    Image: host\n    user: $WHO\n",
        "My Shop/compose.override.yaml": "services:\n a:\n  network_mode: NONE\n  command: |\n   é $OWN\n",
        "My Shop/.env": "WHO=me\n",
        "db/c.yml": "services: {db: {image: host, env_file: db.env}}",
        "db/db.env": "A=b\n",
    }
    folder = owner.host.tree(
        {name: text.replace("\n", "\r\n").encode(encoding) for name, text in files.items()}
    )
    planned = json.loads(owner.output("compose", "config", cwd=folder / "My Shop", env={"OWN": "own"}))
    a, db = planned["services"].values()
    assert (a["sandbox"], a["user"], a["command"], a["networks"]) == ("my-shop-a", "me", ["é", "own"], {})
    assert db["envs"] == {"A": "b"}
    assert "there is no compose.yaml here" in complaint(owner, "compose", "config", cwd=folder)


@pytest.mark.parametrize("other", ["other.env", ".env"])
def test_a_server_is_sent_no_file_or_variable_that_the_compose_file_does_not_name(owner, other):
    folder = owner.host.tree(
        {"p/compose.yaml": "$NAMED . ../named.env\n", "named.env": "sent", other: "kept"}
    )
    wants = [
        {"wanted_files": [f"{folder}/named.env"], "wanted_variables": ["NAMED", "OTHER"]},
        {"wanted_files": [f"{folder}/p/../{other}"], "wanted_variables": []},
    ]
    bodies = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"name": "", "services": {}, "warnings": [], **wants.pop(0)}).encode()
            )

        def log_message(self, *_) -> None:
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,)).start()
        env = {"ARENITE_URL": f"http://127.0.0.1:{mock.server_port}", "ARENITE_TOKEN": "t"}
        try:
            file = folder / "p/compose.yaml"
            said = complaint(owner, "compose", "config", "-f", file, env=env | {"NAMED": "1", "OTHER": "2"})
        finally:
            mock.shutdown()
    assert f"{other}\" lies outside the compose file's folder" in said and len(bodies) == 2
    assert bodies[1]["variables"] == {"NAMED": "1", "OTHER": None}
    assert bodies[1]["files"][f"{folder}/named.env"] == "sent"
