"""A workspace's pull goes through the server's proxy, but only to names that the ceiling allows."""

from harness import need
from harness.registry import Request, Service
from harness.server import Server
from harness.teams import Member, complaint


def test_the_proxy_is_asked_only_for_a_registry_that_the_ceiling_allows(empty, monkeypatch):
    need(bool(empty.network), "root, for a network in which no name is looked up")
    asked = []

    def refuse(request: Request) -> None:
        asked.append(request.path)
        request.answer(502)

    monkeypatch.setattr(Request, "do_CONNECT", refuse, raising=False)
    with Service(empty) as proxy:
        wrapper = ["env", f"HTTPS_PROXY=http://{proxy.address.replace('127.0.0.1', 'localhost')}"]
        with Server(empty, "--pool", "0", "--allow", "open.test", wrapper=wrapper) as owner:
            red = Member(owner)
            assert "policy does not allow it" in complaint(red, "image", "pull", "closed.test/app")
            complaint(red, "image", "pull", "open.test/app")
    assert set(asked) == {"open.test:443"}
