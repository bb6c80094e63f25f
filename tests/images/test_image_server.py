"""Images through a server: its sandboxes, Databricks' `image_uri`, and the `image` commands."""

import json
from collections.abc import Iterator

import pytest
from databricks.sdk import errors
from databricks.sdk.service.sandbox import EnvironmentSpec, Sandbox, SandboxSpec

from harness import Ability, wait_for
from harness.box import HOME, Box
from harness.images import (
    assert_nothing_stored,
    busybox,
    busybox_layer,
    busybox_tar,
    file,
    folder,
    layer,
    layer_count,
    layers,
    listing,
    refusal,
    shell,
    staging,
    store,
    succeed,
)
from harness.server import Server, fresh_name


@pytest.fixture
def api(served: Server) -> Iterator:
    with served.host.in_network():
        yield served.client().sandbox


def box_of(api, image: str) -> Box:
    spec = SandboxSpec(environment=EnvironmentSpec(image))
    return Box(api, api.create_sandbox(Sandbox(spec=spec), fresh_name()).name)


def inside(server: Server, name: str, script: str) -> str:
    return server.output("exec", name, "--", "sh", "-ec", script)


def test_a_sandbox_has_the_images_settings_and_can_keep_only_its_home(empty_native):
    host = empty_native
    files = [file(f"home/app/{name}", "image's ", uid=1234) for name in ("kept", "changed", "gone")]
    files += [folder("srv", uid=1234), file("srv/file", "image's ", uid=1234)]
    store(host, "app", busybox(layer(*files), User="app", WorkingDir="/srv", Env=["A=1", "B=2"]))
    with Server(host) as server:
        server.output("create", "box", "--image", "app", "--env", "B=mine", "--keep", "home")
        assert inside(server, "box", "echo $(id -u) $PWD $HOME $A $B") == "1234 /srv /home/app 1 mine\n"
        inside(server, "box", "echo -n 'new ' | tee file ~/changed ~/new /tmp/new; rm ~/gone")
        server.output("stop", "box")
        server.crash_and_restart()
        server.output("start", "box")
        found = inside(server, "box", "cat ~/* file; ls /tmp; stat -c %u ~/new")
        assert found == "new image's new image's 1234\n"
        server.output("create", "other", "--image", "app", "--user", "root")
        owner = 1234 if host.can(Ability.MANY_IDS) else 0
        assert inside(server, "other", "id -u; stat -c %u /home/app/gone") == f"0\n{owner}\n"


def test_a_stopped_sandbox_keeps_the_image_that_it_was_made_from(served):
    host = served.host
    served.output("create", "box", "--image", store(host, "app", busybox(layer(file("says", "old")))))
    served.output("stop", "box")
    store(host, "app", busybox(layer(file("says", "new"))))
    assert served.end() == 0
    succeed(host, "image", "rm", "app")
    assert (listing(host), layer_count(host)) == ({}, 2)
    served.start()
    served.output("start", "box")
    assert inside(served, "box", "cat /says") == "old"
    served.output("rm", "box")
    wait_for(lambda: not layers(host) and not staging(host), "the layers to go", timeout=20)
    assert_nothing_stored(host)


def test_databricks_adds_its_user_to_an_image_that_names_none(served, api):
    name = store(served.host, "catalog.schema.tools:1", busybox(Env=["A=1"]))
    box = box_of(api, name)
    assert api.get_sandbox(box.name).spec.environment.image_uri == name
    assert box.output("echo $(id -un) $HOME $PWD $A; id -u app") == f"sandbox-agent {HOME} {HOME} 1\n1234\n"
    box.write(f"{HOME}/file", b"text")
    assert box.output("echo -n ! >> file; stat -c %U file") == "sandbox-agent\n"
    assert box.read(f"{HOME}/file") == b"text!"


def test_databricks_honours_the_images_user(served, api):
    assert box_of(api, store(served.host, "app", busybox(User="app"))).output("id -un") == "app\n"
    own = file("etc/passwd", f"root:x:0:0::/root:/bin/sh\nsandbox-agent:x:4000:4000::{HOME}:/bin/sh")
    box = box_of(api, store(served.host, "own", busybox(layer(own))))
    assert box.output("id -u; grep -c sandbox-agent: /etc/passwd") == "4000\n1\n"


def test_databricks_pulls_on_first_use_and_names_a_missing_image(api, stand_in):
    reference = stand_in.offer(busybox(layer(file("says", "pulled"))))
    assert box_of(api, reference).output("cat /says") == "pulled"
    with pytest.raises(errors.InvalidParameterValue, match="image_uri"):
        box_of(api, f"{stand_in.address}/team/app:absent")
    assert len(list(api.list_sandboxes())) == 1


def test_the_server_works_on_during_a_pull(served, stand_in):
    stand_in.faults[busybox_layer().blob.digest] = [stand_in.hold] * 2
    reference = stand_in.offer(busybox())
    creations = [served.host.popen(["create", name, "--image", reference]) for name in ("one", "two")]
    stand_in.wait_until_holding()
    served.output("create", "plain")
    assert inside(served, "plain", "echo ok") == "ok\n"
    stand_in.release.set()
    assert [process.wait(60) for process in creations] == [0, 0]
    assert inside(served, "one", "id -u") == inside(served, "two", "id -u") == "0\n"


def test_a_server_may_have_a_default_image(empty):
    with Server(empty, "--image", store(empty, "app", busybox_tar(file("says", "default")))) as server:
        server.output("create", "box")
        assert inside(server, "box", "cat /says") == "default"
        server.output("create", "plain", "--image", "host")
        inside(server, "plain", "test ! -e /says")


def test_the_image_for_a_servers_python_is_pulled_into_the_folder_that_was_chosen(empty, stand_in):
    reference, elsewhere = stand_in.offer(busybox()), empty.folder()
    options = ["--listen", "0", "--data-dir", empty.data_dir, "--image", reference, "--python", "python3"]
    succeed(empty, "serve", *options, "--", "true", env={"ARENITE_DATA_DIR": elsewhere})
    assert (set(listing(empty)), list(elsewhere.iterdir())) == ({reference}, [])


def test_image_commands_go_through_the_server_that_is_named(served, stand_in):
    host, elsewhere = served.host, served.host.folder()
    env = {"ARENITE_URL": served.url, "ARENITE_TOKEN": served.token, "ARENITE_DATA_DIR": elsewhere}
    succeed(host, "image", "pull", pulled := stand_in.offer(busybox()), env=env)
    succeed(host, "image", "import", "-", "piped", input=busybox_tar(), env=env)
    succeed(host, "image", "import", host.tree(busybox().layout()), "layout", env=env)
    dockerfile = "FROM piped\nARG A\nCOPY . /c\nRUN echo $((6 * 7))$A | tee /out\n"
    tree = host.tree({"Dockerfile": dockerfile, "kept": "", "secret": "", ".dockerignore": "secret"})
    assert "42!" in succeed(host, "image", "build", "-t", "team/b:1", "--build-arg=A=!", tree, env=env).stderr
    assert shell(host, "team/b:1", "cat /out; ls /c") == "42!\nDockerfile\nkept\n"
    names = {pulled, "piped", "layout", "team/b:1"}
    assert listing(host, env=env) == listing(host) and set(listing(host)) == names
    assert served.json("GET", "/arenite/v1/images")["images"] == json.loads(
        served.output("image", "ls", "--json")
    )

    failing = host.tree({"Dockerfile": "FROM piped\nRUN false\n"})
    assert "line 2" in refusal(host, "image", "build", "-t", "no", failing, env=env)
    assert "cut short" in refusal(host, "image", "import", "-", "no", input=busybox_tar()[:9999], env=env)
    too_big = ["import", "-", "no", "--max-size", "1M"]
    assert "--max-size" in refusal(host, "image", *too_big, input=busybox_tar(file("x")), env=env)
    assert "absent" in refusal(host, "image", "pull", f"{stand_in.address}/app:absent", env=env)
    succeed(host, "image", "rm", *names, env=env)
    assert_nothing_stored(host)
    assert list(elsewhere.iterdir()) == []


def test_the_image_routes_need_the_token(served):
    paths = served.json("GET", "/openapi.json")["paths"]
    routes = [
        (method, path) for path in paths if "/images" in path for method in paths[path] if method.islower()
    ]
    assert len(routes) >= 5
    for method, path in routes:
        wrong = {"Authorization": "Bearer wrong"}
        assert served.request(method.upper(), path.replace("{", "").replace("}", ""), headers=wrong)[0] == 401
