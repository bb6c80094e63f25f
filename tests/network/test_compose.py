"""Groups that are made from compose files. tests/api/test_compose_files.py has the syntax."""

import glob
import json
import signal
from pathlib import Path

import pytest

from harness import Host, images, need, variant, wait_for
from harness.groups import OPEN_PORT, REFUSED, UNKNOWN, compose_file, greeter, members, reached, up
from harness.internet import GREETING, WEB, Port
from harness.server import Server, fresh_name
from harness.teams import Member, complaint, create, error, names, sh

FOR_EVER = ["sleep", "3600"]
OFTEN = {"interval": "50ms", "retries": 1000}
LISTENS = {"test": f"grep -q ':{OPEN_PORT:04X} 00000000:0000 0A' /proc/net/tcp", **OFTEN}
NEVER_HEALTHY = {"command": FOR_EVER, "healthcheck": {"test": "false", **OFTEN}}

# As the usual image's: it starts as root, gives the data folder away, and runs itself again as postgres.
POSTGRES_ENTRYPOINT = """#!/bin/sh -e
mkdir -p "$PGDATA"
if [ "$(id -u)" = 0 ]; then
    chown postgres:postgres "$PGDATA"
    exec setpriv --reuid postgres --regid postgres --init-groups "$0" "$@"
fi
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    echo "$POSTGRES_PASSWORD" > /tmp/password
    initdb --no-sync --auth-local=trust --auth-host=trust --pwfile=/tmp/password
    echo 'host all all all scram-sha-256' >> "$PGDATA/pg_hba.conf"
fi
exec "$@" -c listen_addresses='*' -c unix_socket_directories=/tmp
"""
POSTGRES_DOCKERFILE = """FROM host
RUN echo postgres:x:999:999::/var/lib/postgresql:/bin/sh >> /etc/passwd && echo postgres:x:999: >> /etc/group
COPY --chmod=755 entrypoint /entrypoint
ENV PATH={programs}:/usr/bin:/bin PGDATA=/var/lib/postgresql/data
ENTRYPOINT ["/entrypoint"]
CMD ["postgres"]
STOPSIGNAL SIGINT
HEALTHCHECK --interval=100ms --retries=600 CMD pg_isready -h 127.0.0.1
"""
POSTGRES_COMPOSE = """
services:
  db:
    build: .
    user: ${DB_USER:-}
    environment:
      POSTGRES_PASSWORD: ${PASSWORD}
    networks: [back]
  client:
    build: .
    entrypoint: [psql, -c, "create table if not exists starts as select 6 * 7 as answer"]
    healthcheck: {disable: true}
    environment: [PGHOST=db, PGUSER=postgres, "PGPASSWORD=${PASSWORD}"]
    depends_on:
      db: {condition: service_healthy}
    networks: [back]
networks:
  back: {internal: true}
"""


@pytest.fixture
def team(server):
    member = Member(server)
    yield member
    member.delete_all()


def failure(who: Server, file: Path, *options: str) -> str:
    """All of the stderr of an `up` that fails, and that has left nothing."""
    before = names(who)
    done = who.call("compose", "up", "-f", file, "--name", "g", *options)
    assert (done.returncode, done.stdout, names(who)) == (125, "", before), done.stderr
    return done.stderr


def log(who: Server, sandbox: str, command: str = "service") -> str:
    return who.output("logs", "-f", sandbox, command)


@pytest.mark.parametrize("name", ["native-root", "native-delegated", "native-user"])
def test_postgresql_and_its_client(name, internet):
    found = glob.glob("/usr/lib/postgresql/*/bin")
    need(found, "postgresql")
    with Host(variant(name), internet.machine) as host, Server(host, "--pool", "0") as server:
        files = {
            "compose.yaml": POSTGRES_COMPOSE,
            ".env": "PASSWORD='open $esame'\n",
            "Dockerfile": POSTGRES_DOCKERFILE.format(programs=max(found)),
            "entrypoint": POSTGRES_ENTRYPOINT,
        }
        file, env = host.tree(files) / "compose.yaml", {}
        if not (host.is_root or host.has_subordinate_ids):
            said = failure(server, file)
            assert "chown" in said and "give it a `user`, or give the server's user subordinate ids" in said
            env = {"DB_USER": "postgres"}
        assert server.output("compose", "up", "-f", file, "--name", "pg", env=env) == "pg-client\npg-db\n"
        assert log(server, "pg-client") == "SELECT 1\n"

        def ask(query: str, *options: str):
            return server.call("exec", *options, "pg-client", "--", "psql", "-Atc", query)

        assert ask("select answer from starts").stdout == "42\n"
        # The server trusts its own machine, and must not take the client for that.
        assert "password authentication failed" in ask("select 1", "-e", "PGPASSWORD=wrong").stderr
        assert sh(server, "pg-db", "stat -c %U /proc/$(head -1 $PGDATA/postmaster.pid)") == "postgres\n"

        server.output("compose", "stop", "pg")
        server.output("compose", "start", "pg")
        assert ask("select answer from starts").stdout == "42\n"
        assert "database system was shut down at" in server.call("logs", "pg-db", "service").stderr
        assert server.output("compose", "down", "pg") == "pg\n"
        assert names(server) == []


def test_services_reach_only_those_on_their_networks_and_the_outside_unless_those_are_internal(team):
    def service(name: str, **more) -> dict:
        return {"command": greeter(name), "healthcheck": LISTENS, **more}

    services = {
        "Front_End": service("front", networks=["front"], extra_hosts=[f"fixed.test={WEB}"]),
        "app": service("app", networks={"front": {"aliases": ["api.shop.test"]}, "back": None}),
        "db": service("db", networks={"back": {"aliases": ["store"]}}, container_name="pg"),
        "usual": service("usual"),
        "cut-off": service("cut-off", network_mode="none"),
    }
    file = compose_file(team, services, networks={"front": None, "back": {"internal": True}})
    assert up(team, "g", file) == ["g-app", "g-cut-off", "g-db", "g-front-end", "g-usual"]
    db, port = members(team, "g")["db"]["address"], f"{Port.GREETS_THEN_ECHOES:d}"
    site, outside = f"example.com:{port}", GREETING.split()[0]

    assert reached(team, "g-app", "front_end", "db", "store", "pg", "g-db", db, "usual", "cut-off", site) == [
        *["front", "db", "db", "db", "db", "db"],
        *[UNKNOWN, UNKNOWN, outside],
    ]
    found = reached(team, "g-front-end", "api.shop.test", "db", db, f"fixed.test:{port}")
    assert found == ["app", UNKNOWN, REFUSED, outside]
    found = reached(team, "g-db", "app", "api.shop.test", site, f"{WEB}:{port}")
    assert found == ["app", UNKNOWN, UNKNOWN, REFUSED]
    assert reached(team, "g-usual", "app", db, site) == [UNKNOWN, REFUSED, outside]
    assert reached(team, "g-cut-off", "db", db, site) == [UNKNOWN, "ENETUNREACH", UNKNOWN]

    create(team, "visitor", group="g")
    assert reached(team, "visitor", "db", "front_end", "usual", "cut-off") == [
        "db",
        "front",
        "usual",
        UNKNOWN,
    ]
    team.output("compose", "down", "g")
    up(team, "g", compose_file(team, {"usual": {}}), "--allow", "example.org")
    assert reached(team, "g-usual", site, f"example.org:{port}") == [UNKNOWN, outside]


def test_a_service_runs_its_images_command_or_its_own_with_its_settings(team):
    settings = {"Entrypoint": ["echo", "entry"], "Cmd": ["cmd"], "Env": ["FROM=image", "KEPT=image"]}
    images_file = team.host.file("image.tar", images.busybox(**settings).archive())
    team.output("image", "import", images_file, "base")
    shows = ["sh", "-c", 'echo "$$(id -u) $$PWD $$FROM $$KEPT $$LISTED"']
    services = {
        "plain": {},
        "command": {"command": "own 'two words'"},
        "empty": {"command": []},
        "entrypoint": {"entrypoint": "echo other"},
        "usual": {"entrypoint": [], "command": shows},
        "set": {
            "entrypoint": shows,
            "user": "app",
            "working_dir": "/new/folder",
            "env_file": "listed.env",
            "environment": {"FROM": "file"},
            "labels": {"team": "ml"},
            "mem_limit": "64m",
            "pids_limit": 50,
            "deploy": {"resources": {"limits": {"cpus": "0.5"}}},
        },
        "terminal": {"entrypoint": ["sh", "-c", "test -t 0 && echo terminal"], "tty": True},
    }
    services = {name: {"image": "base", **service} for name, service in services.items()}
    services["on-host"] = {"command": "pwd", "working_dir": "/made"}
    up(team, "g", compose_file(team, services, {"listed.env": "LISTED=yes\nFROM=list\n"}), "--lifetime", "1h")
    assert {name: log(team, f"g-{name}").strip() for name in services} == {
        "plain": "entry cmd",
        "command": "entry own two words",
        "empty": "entry",
        "entrypoint": "other",
        "usual": "0 / image image",
        "set": "1234 /new/folder file image yes",
        "terminal": "terminal",
        "on-host": "/made",
    }
    found = json.loads(team.output("inspect", "g-set"))
    assert (found["group"], found["service"], found["tags"]) == ("g", "set", {"team": "ml"})
    assert (found["memory_bytes"], found["pids"], found["cpus"]) == (64 << 20, 50, 0.5) and found[
        "expire_time"
    ]
    assert sh(team, "g-set", "pwd") == "/new/folder\n"
    fork = team.output("fork", "g-set").strip()
    team.output("stop", fork, "g-set")
    assert log(team, team.output("start", "g-set").strip()).startswith("1234 ")
    assert json.loads(team.output("ps", team.output("start", fork).strip(), "--json")) == []


def test_services_start_and_stop_in_the_order_of_their_dependencies(server):
    shared = server.host.folder(0o777)

    def service(script: str, **more) -> dict:
        return {"command": ["sh", "-c", script], "volumes": [f"{shared}:/shared"], **more}

    def serves(name: str, before: str = "") -> str:
        stops = f"trap 'sleep 0.1; echo {name} stops >> /shared/log; exit' USR1"
        return f"{stops}; {before} echo {name} >> /shared/log; touch /dev/shm/up; sleep 3600 & wait"

    ready = {"healthcheck": {"test": "test -e /dev/shm/up", **OFTEN}, "stop_signal": "SIGUSR1"}
    services = {
        "db": service(serves("db", "sleep 0.3;"), **ready),
        "migrate": service(
            "sleep 0.2; echo migrate >> /shared/log", depends_on={"db": {"condition": "service_healthy"}}
        ),
        "app": service(
            serves("app"), depends_on={"migrate": {"condition": "service_completed_successfully"}}, **ready
        ),
    }
    file = compose_file(server, services)
    assert "--allow-host" in failure(server, file)
    assert "only the owner's token" in failure(Member(server), file, "--allow-host")
    up(server, "ordered", file, "--allow-host")
    try:
        assert "already exists" in complaint(
            server, "compose", "up", "-f", file, "-p", "ordered", "--allow-host"
        )
        found = {name: (it["command_id"], it["exit_code"]) for name, it in members(server, "ordered").items()}
        assert found == {"app": ("service", None), "db": ("service", None), "migrate": ("service", 0)}
        server.output("compose", "stop", "ordered")
        assert {it["state"] for it in members(server, "ordered").values()} == {"stopped"}
        server.output("compose", "start", "ordered")
        starts = ["db", "migrate", "app"]
        assert (shared / "log").read_text().splitlines() == [*starts, "app stops", "db stops", *starts]
    finally:
        server.output("compose", "down", "ordered")


def test_a_restart_policy_runs_the_command_again_also_under_the_next_server(fresh_machine):
    counts = "echo run >> /tmp/runs; "
    services = {
        "always": {"command": ["sh", "-c", counts + "sleep 3600"], "restart": "always"},
        "twice": {"command": ["sh", "-c", counts + "exit 3"], "restart": "on-failure:1"},
        "done": {"command": ["sh", "-c", counts], "restart": "on-failure"},
        "never": {"command": ["sh", "-c", counts + "sleep 3600"]},
    }
    with Server(fresh_machine, "--pool", "0") as server:
        up(server, "g", compose_file(server, services))
        server.crash_and_restart()
        for name in ("g-never", "g-always"):
            server.output("kill", name, "service")
        for expected in ("service-2", "service-3"):
            wait_for(lambda it=expected: members(server, "g")["always"]["command_id"] == it, "a restart")
            wait_for(lambda it=expected: len(sh(server, "g-always", "cat /tmp/runs").split()) == int(it[-1]))
            server.output("kill", "g-always", expected)
        runs = {
            name: len(sh(server, f"g-{name}", "cat /tmp/runs").split()) for name in ("twice", "done", "never")
        }
        assert runs == {"twice": 2, "done": 1, "never": 1}


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        ({"command": "no-such-program"}, ['the service "broken" did not start', "no-such-program"]),
        ({"command": "sh -c 'echo last words >&2; exit 3'"}, ["ended with exit code 3", "  last words\n"]),
        ({"command": "true", "healthcheck": {"test": "true"}}, ["ended before it was healthy"]),
        (
            {"healthcheck": {"test": "echo not yet; exit 2", "interval": "10ms", "retries": 2}},
            ["is unhealthy: its health check failed 2 times, the last with exit code 2", "not yet"],
        ),
        (
            {"healthcheck": {"test": "sleep 9", "interval": "1ms", "timeout": "50ms"}},
            ["3 times", "its timeout"],
        ),
        (
            {"depends_on": {"good": {"condition": "service_healthy"}}},
            ["neither it nor its image has a health"],
        ),
        ({"image": "127.0.0.1:1/absent", "pull_policy": "never"}, ['the service "broken"', "is not stored"]),
        ({"user": "no-such-user"}, ['cannot create the service "broken"', "no-such-user"]),
        ({"build": "."}, ['cannot build the service "broken"']),
    ],
)
def test_a_group_with_one_service_that_fails_is_not_made(team, broken, words):
    file = compose_file(
        team, {"good": {"command": FOR_EVER}, "broken": broken}, {"Dockerfile": "FROM host\nRUN false"}
    )
    said = failure(team, file)
    assert all(word in said for word in words), said
    assert team.used()["sandboxes"] == 0


def test_failures_in_the_start_period_do_not_count(team):
    check = {"test": "test -e /tmp/up", "retries": 1, "interval": "10ms", "start_interval": "10ms"}
    slow = {"command": "sh -c 'sleep 0.5; touch /tmp/up; sleep 3600'"}
    assert "unhealthy" in failure(team, compose_file(team, {"slow": {**slow, "healthcheck": check}}))
    up(team, "g", compose_file(team, {"slow": {**slow, "healthcheck": {**check, "start_period": "1m"}}}))


def test_a_taken_name_or_a_full_quota_leaves_only_what_was_there(team):
    file = compose_file(team, {"a": {}, "b": {}, "c": {}})
    create(team, "g-b")
    assert 'sandbox "g-b" already exists' in failure(team, file)
    team.output("rm", "g-b")
    team.set_quota(sandboxes=2)
    assert "a quota of 2 sandboxes" in failure(team, file)
    team.set_quota(sandboxes=3)
    assert up(team, "g", file) == ["g-a", "g-b", "g-c"]


def test_the_api_makes_a_group_in_one_request_and_pulls_no_image_that_was_to_be_built(team):
    request = {"compose_files": ["shop/c.yml"], "files": {"shop/c.yml": "services: {a: {build: .}}"}}
    _, message = error(team, "POST", "/arenite/v1/groups", request)
    assert 'the image "shop-a:compose" is not stored' in message
    request["files"] = {"shop/c.yml": "services: {a: {image: host, ports: [80], command: 'sleep ${N:-60}'}}"}
    made = team.json("POST", "/arenite/v1/groups", request)
    assert (made["name"], made["members"][0]["sandbox"]) == ("shop", "shop-a")
    assert made["warnings"][0].startswith("services.a.ports: no port of the host is opened")


@pytest.mark.parametrize("cut", ["client", "server", "shutdown", "down"])
def test_a_group_that_is_cut_short_leaves_nothing(fresh_machine, cut):
    with Server(fresh_machine, "--pool", "0") as server:
        up(server, "whole", compose_file(server, {"kept": {"command": FOR_EVER}}))
        file = compose_file(server, {"quick": {"command": FOR_EVER}, "slow": NEVER_HEALTHY})
        with fresh_machine.running(["compose", "up", "-f", file, "--name", "g"]) as client:
            wait_for(lambda: len(names(server)) == 3, "the sandboxes to be made")
            wait_for(
                lambda: all(it["command_id"] for it in members(server, "g").values()), "the services to run"
            )
            if cut == "client":
                client.kill()
            elif cut == "down":
                assert server.output("compose", "down", "g") == "g\n"
                assert names(server) == ["whole-kept"]
            else:
                server.end(signal.SIGKILL if cut == "server" else signal.SIGTERM)
                assert client.wait(20) == 125
                server.start()
            assert client.wait(20) != 0
        wait_for(lambda: names(server) == ["whole-kept"], "the group to go", 20)
        server.output("compose", "down", "whole")
        wait_for(lambda: list(fresh_machine.data_dir.glob("sandboxes/*")) == [], "the files to go")


def test_on_the_docker_back_end_a_service_runs_one_of_the_engines_images(internet):
    with Host(variant("docker-user"), internet.machine) as host, Server(host, "--pool", "0") as server:
        changes = [
            'CMD ["httpd", "-f", "-h", "/etc"]',
            "HEALTHCHECK --interval=50ms CMD wget -qO- site/group",
        ]
        image = host.engine.import_image(host.file("image.tar", images.busybox_tar()), fresh_name(), changes)
        services = {
            "site": {"image": image, "healthcheck": {"retries": 200}},
            "client": {
                "image": image,
                "command": "sh -c 'pwd; wget -qO- site/passwd'",
                "working_dir": "/made",
                "depends_on": {"site": {"condition": "service_healthy"}},
            },
        }
        up(server, "g", compose_file(server, services, networks={"default": {"internal": True}}))
        assert log(server, "g-client") == "/made\n" + images.PASSWD
        server.output("compose", "down", "g")
        said = failure(server, compose_file(server, {"a": {"working_dir": "/made"}}))
        assert "cannot give the host image another working folder" in said


@pytest.mark.also_on("gvisor-root")
def test_a_service_comes_back_from_a_suspend_and_stops_from_a_pause(any_machine, internet):
    stops = "trap 'touch ~/stopped; exit' USR1; sleep 3600 & wait"
    services = {
        "db": {"command": greeter("db"), "healthcheck": LISTENS},
        "web": {"command": ["sh", "-c", stops], "stop_signal": "USR1"},
    }
    with Host(any_machine.variant, internet.machine) as host, Server(host, "--pool", "0") as server:
        up(server, "g", compose_file(server, services))
        server.output("suspend", "g-db")
        server.output("pause", "g-web")
        assert [it["state"] for it in members(server, "g").values()] == ["suspended", "paused"]
        server.output("stop", "g-web")
        server.output("compose", "start", "g")
        assert reached(server, "g-web", "db") == ["db"]
        sh(server, "g-web", "test -e ~/stopped")


def test_the_owner_may_give_a_service_a_file_and_a_port_of_the_host(fresh_machine):
    services = {"a": {"volumes": ["./note:/etc/note:ro"], "extra_hosts": {"machine.test": "host-gateway"}}}
    call = f"import socket; c = socket.create_connection(('machine.test', {Port.ECHO:d})); c.send(b'echo'); "
    call += "print(c.recv(4).decode())"
    with Server(fresh_machine, "--pool", "0", "--allow-private", "127.0.0.1") as server:
        up(server, "g", compose_file(server, services, {"note": "mounted\n"}), "--allow-host")
        assert sh(server, "g-a", f'cat /etc/note; python3 -c "{call}"') == "mounted\necho\n"
        assert "Read-only" in server.call("exec", "g-a", "--", "touch", "/etc/note").stderr
