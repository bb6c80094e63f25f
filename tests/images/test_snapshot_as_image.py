"""A snapshot's name serves wherever an image's does, and so is sent to no registry."""

from harness.images import build, refusal, shell
from harness.teams import Member, create, sh


def take_snapshot(who, name: str, **settings) -> None:
    box = create(who, **settings)["name"]
    sh(who, box, "echo kept > /tmp/note; echo home > ~/note")
    who.output("snapshot", "create", box, name)


def test_run_create_and_from_take_a_snapshot(served):
    host = served.host
    take_snapshot(served, "ready")
    assert shell(host, "ready", "cat /tmp/note ~/note") == "kept\nhome\n"
    assert sh(served, create(served, image="ready:latest")["name"], "cat /tmp/note") == "kept\n"
    context = host.tree({"Dockerfile": "FROM ready\nRUN echo more >> /tmp/note\n"})
    build(host, context)
    Member(served, "default").output("image", "build", "-t", "served", context)
    assert shell(host, "built", "cat /tmp/note") == shell(host, "served", "cat /tmp/note") == "kept\nmore\n"


def test_run_says_so_where_the_snapshot_is_a_servers(served):
    red = Member(served)
    take_snapshot(red, "ready")
    assert sh(red, create(red, image="ready")["name"], "cat /tmp/note") == "kept\n"
    env = {"ARENITE_URL": served.url, "ARENITE_TOKEN": red.token}
    assert "create --from ready" in refusal(served.host, "run", "--image", "ready", "--", "true", env=env)
    red.delete_all()
