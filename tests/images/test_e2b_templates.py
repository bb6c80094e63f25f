"""E2B's templates, which are images: `Template.build`, and what sandboxes get from them."""

import contextlib
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import (
    AuthenticationException,
    BuildException,
    Sandbox,
    SandboxException,
    Template,
    TemplateBuildStatus,
    TemplateException,
    TemplateNotFoundException,
    wait_for_file,
)
from e2b_code_interpreter import Sandbox as Interpreter

from harness import VARIANTS, Ability, Host, Nap, Variant, need, wait_for
from harness.e2b_sdk import HOME, E2b, output
from harness.images import busybox, debian_tar, file, layer, listing, shell, store, succeed
from harness.registry import PASSWORD, USER, Registry, Service
from harness.server import Server

RANDOM = "cat /proc/sys/kernel/random/uuid"


@contextlib.contextmanager
def serving(variant: Variant) -> Iterator[E2b]:
    """The SDK dials from threads of its own, so this server cannot be in a network apart. In its place,
    a proxy that refuses everything keeps the server from Docker Hub."""
    with Host(variant) as host, Service(host) as proxy:
        wrapper = ["env", f"HTTPS_PROXY=http://{proxy.address}"]
        with Server(host, wrapper=wrapper) as server, E2b(server) as e2b:
            yield e2b


@pytest.fixture
def e2b() -> Iterator[E2b]:
    with serving(Variant.of_caller()) as made:
        yield made


@pytest.fixture(params=[one for one in VARIANTS if one.backend in ("native", "gvisor")], ids=lambda v: v.name)
def any_e2b(request: pytest.FixtureRequest) -> Iterator[E2b]:
    """Each kind of user, and gVisor."""
    with serving(request.param) as made:
        yield made


def base(context=None):
    return Template(context).from_base_image()


def saying(text: str):
    return base().run_cmd(f"printf %s {text} > says")


def built(e2b: E2b, steps, name: str = "app", **options) -> Sandbox:
    Template.build(steps, name, **options)
    return e2b.create(name)


def says(e2b: E2b, name: str) -> str:
    return e2b.create(name).files.read("says")


def sudo_user(e2b: E2b) -> str:
    """With only one id, `sudo` runs its command as the caller."""
    return "root" if e2b.server.host.can(Ability.MANY_IDS) else "user"


def marked(text: str):
    return busybox(layer(file("mark", text)))


def test_the_stock_templates_are_the_host_until_an_image_has_their_name(e2b):
    script = "cat /mark 2> /dev/null || echo -n host"

    def marks() -> list[str]:
        sandboxes = [e2b.create(), e2b.create(kind=Interpreter), built(e2b, base())]
        return [output(sbx, script) for sbx in [*sandboxes, built(e2b, Template().from_template("base"))]]

    assert marks() == ["host"] * 4
    store(e2b.server.host, "base", marked("base"))
    assert marks() == ["base", "host", "base", "base"]
    store(e2b.server.host, "code-interpreter-v1", marked("interpreter"))
    assert output(e2b.create(kind=Interpreter), script) == "interpreter"


def test_a_template_is_an_image_and_the_start_of_another(e2b):
    Template.build(saying("first").set_envs({"WORD": "hi"}).set_workdir("/srv/app"), "first")
    assert shell(e2b.server.host, "first", f"cat {HOME}/says") == "first"
    sbx = built(e2b, Template().from_template("first").run_cmd("echo $WORD $PWD $(cat ~/says) > found"))
    assert output(sbx, "cat found") == "hi /srv/app first\n"
    with pytest.raises(BuildException, match="absent"):
        Template.build(Template().from_template("absent"), "other")


def test_a_builds_id_names_it_for_as_long_as_it_has_a_tag(e2b):
    first = Template.build(saying("first"), "app", tags=["default", "v1"]).build_id
    second = Template.build(saying("second"), "app").build_id
    Template.build(saying("other"), "other")
    assert [says(e2b, f"app:{build}") for build in (first, second)] == ["first", "second"]
    Template.assign_tags(f"app:{first}", "stable")
    Template.remove_tags("app", "v1")
    assert says(e2b, f"app:{first}") == says(e2b, "app:stable") == "first"
    Template.remove_tags("app", "stable")
    for gone in (f"app:{first}", f"other:{second}"):
        with pytest.raises(SandboxException, match="not found"):
            e2b.create(gone)


def test_a_template_starts_from_a_stored_image(e2b):
    sbx = built(
        e2b, Template().from_image(store(e2b.server.host, "tools:1", marked("stored"))).run_cmd("id -un > me")
    )
    assert output(sbx, "cat me /mark") == "user\nstored"


def test_a_template_starts_from_a_registry_that_wants_a_login(e2b):
    with Registry(e2b.server.host, "basic") as registry:
        reference = registry.push(marked("pulled"), "team/app:1")
        for login in [(), (USER, "wrong")]:
            with pytest.raises(BuildException, match="team/app"):
                Template.build(Template().from_image(reference, *login), "app")
        logs = []
        sbx = built(e2b, Template().from_image(reference, USER, PASSWORD), on_build_logs=logs.append)
    assert sbx.files.read("/mark") == "pulled"
    assert PASSWORD not in str([entry.message for entry in logs]) + e2b.server.log.read_text()


def test_a_dockerfile_builds_as_root_and_runs_as_the_user(e2b):
    dockerfile = (
        "FROM e2bdev/base\nARG A=1\nENV B='2 3'\nCOPY note /c/\nRUN echo $(id -un) $PWD $A $B >> /c/note"
    )
    sbx = built(e2b, Template(e2b.server.host.tree({"note": "copied\n"})).from_dockerfile(dockerfile))
    assert output(sbx, "cat /c/note; echo $(id -un) $PWD $B") == f"copied\nroot / 1 2 3\nuser {HOME} 2 3\n"


@pytest.mark.also_on("native-user")
def test_a_step_runs_as_the_user_at_home_unless_it_is_told_otherwise(any_e2b):
    note = "echo $(id -un) $HOME $PWD >> /var/steps"
    steps = base().run_cmd("install -m 666 /dev/null /var/steps", user="root").run_cmd(note)
    steps.run_cmd("[[ -n $BASH ]] && sudo id -un >> /var/steps").set_workdir("/srv").set_workdir("app")
    steps.run_cmd(f"touch mine && {note}").run_cmd(note, user="root").run_cmd(note)
    steps.set_user("root").run_cmd(note)
    as_user, as_root = f"user {HOME} /srv/app", "root /root /srv/app"
    found = output(built(any_e2b, steps), f"{note}; cat /var/steps").splitlines()
    assert found == [f"user {HOME} {HOME}", sudo_user(any_e2b), as_user, as_root, as_user, as_root, as_root]


def test_a_user_that_the_image_lacks_is_added(e2b):
    sbx = built(e2b, base().set_user("builder").run_cmd("id -un > ~/me"))
    assert output(sbx, "echo $(id -un) $HOME $(cat ~/me)") == "builder /home/builder builder\n"
    assert sbx.files.write("note", "").path == "/home/builder/note"


def test_variables_reach_later_steps_and_sandboxes(e2b):
    steps = base().set_envs({"A": "it's  é", "B": "old"}).set_envs({"C": "$B:/more"})
    Template.build(steps.run_cmd('echo "$A|$B|$C" > found'), "app")
    sbx = e2b.create("app", envs={"B": "new"})
    assert output(sbx, 'cat found; echo "$A|$B|$C"') == "it's  é|old|old:/more\nit's  é|new|old:/more\n"


TREE = {"a.txt": "a", "b.txt": "b", "c.md": "c", "src/d.txt": "d", "src/sub/e.py": "e", "src/secret": ""}
COPIES = {
    "file to a name": ("a.txt", "/out/new", {"new"}),
    "file to a folder": ("src/sub/e.py", "/out/", {"e.py"}),
    "folder": ("src", "/out", {"d.txt", "sub/e.py"}),
    "folder with a slash": ("src/sub/", "/out/deep/", {"deep/e.py"}),
    "pattern": ("*.txt", "/out/", {"a.txt", "b.txt"}),
    "pattern in a folder": ("src/*.txt", "/out/", {"d.txt"}),
    "list": (["a.txt", "c.md"], "/out/", {"a.txt", "c.md"}),
    "everything": (".", "/out", {*TREE, ".dockerignore"} - {"src/secret"}),
}


@pytest.mark.parametrize("case", COPIES)
def test_copy_takes_files_folders_and_patterns(e2b, case):
    source, target, expected = COPIES[case]
    context = e2b.server.host.tree({**TREE, ".dockerignore": "**/secret"})
    found = output(built(e2b, base(context).copy(source, target)), "find /out -type f -printf '%P\n'")
    assert set(found.split()) == expected


def test_copy_sets_owners_and_modes_and_keeps_links(e2b):
    host = e2b.server.host
    need(host.can(Ability.MANY_IDS), "root or subordinate ids")
    context = host.tree(TREE)
    (context / "a.txt").chmod(0o755)
    os.symlink("d.txt", context / "src/link")
    steps = base(context).copy("a.txt", "plain", gzip=False).copy("b.txt", "given", user="root", mode=0o600)
    sbx = built(e2b, steps.set_workdir("/app").copy("src", "."))
    found = output(
        sbx, "stat -c '%U:%G %a' ~/plain ~/given; stat -c %U sub sub/e.py; readlink link; cat ~/plain"
    )
    assert found == "user:user 755\nroot:root 600\nuser\nuser\nd.txt\na"


def test_the_log_has_each_line_once_and_in_order(e2b):
    logs = []
    steps = base().run_cmd("seq -f line-%g 250; sleep 0.5").run_cmd("printf line-%s 251 >&2")
    Template.build(steps, "app", on_build_logs=logs.append)
    last_words = [word for entry in logs for word in entry.message.split()[-1:] if word.startswith("line-")]
    assert last_words == [f"line-{number}" for number in range(1, 252)]


def test_a_failed_step_is_named_and_leaves_the_template_as_it_was(e2b):
    Template.build(saying("old"), "app")
    logs = []
    steps = saying("new").run_cmd("echo $((6 * 7))! >&2; exit 7").run_cmd("true")
    with pytest.raises(BuildException, match="exit 7") as raised:
        Template.build(steps, "app", on_build_logs=logs.append)
    assert "exit 7" in str(raised.traceback[-1].statement)
    assert any("42!" in entry.message for entry in logs)
    assert says(e2b, "app") == "old"


def test_steps_are_cached_until_their_input_changes_or_the_cache_is_skipped(e2b):
    context = e2b.server.host.tree({"note": "old"})

    def stamps(skip_last: bool = False, **options) -> list[str]:
        steps = base(context).run_cmd(f"{RANDOM} > first").copy("note", "note")
        steps = (steps.skip_cache() if skip_last else steps).run_cmd(f"{RANDOM} > last")
        return output(built(e2b, steps, **options), "cat first last note").split()

    def kept(before: list[str], after: list[str]) -> list[bool]:
        return [one == other for one, other in zip(before, after, strict=True)]

    first = stamps()
    assert stamps(name="other") == first
    assert kept(first, stamps(skip_last=True)) == [True, False, True]
    (context / "note").write_text("new")
    assert kept(first, second := stamps()) == [True, False, False]
    assert kept(second, stamps(skip_cache=True)) == [False, False, True]


def test_a_build_goes_on_in_the_background(e2b):
    def ended(build):
        def status():
            found = Template.get_build_status(build)
            return found.status in (TemplateBuildStatus.READY, TemplateBuildStatus.ERROR) and found

        return wait_for(status, "the build to end")

    endless = Template.build_in_background(base().run_cmd("echo $((6 * 7))!; sleep 600"), "endless")
    good = Template.build_in_background(saying("good"), "good")
    bad = Template.build_in_background(base().run_cmd("true").run_cmd("exit 7"), "bad")
    assert (ended(good).status, says(e2b, "good")) == (TemplateBuildStatus.READY, "good")
    assert (ended(bad).status, ended(bad).reason.step) == (TemplateBuildStatus.ERROR, "2")
    assert Template.get_build_status(good, len(ended(good).log_entries)).log_entries == []
    wait_for(lambda: any("42!" in entry.message for entry in Template.get_build_status(endless).log_entries))
    assert Template.get_build_status(endless).status == TemplateBuildStatus.BUILDING
    with pytest.raises(SandboxException, match="endless"):
        e2b.create("endless")


def test_tags_name_builds_and_the_default_one_is_the_images_latest(e2b):
    def tags() -> set[str]:
        return {tag.tag for tag in Template.get_tags("app")}

    assert Template.build(saying("one"), "app:v1").tags == ["v1"]
    assert Template.build(saying("two"), "app", tags=["v2", "default"]).tags == ["v2", "default"]
    assert tags() == {"v1", "v2", "default"}
    assert set(listing(e2b.server.host)) == {"app", "app:v1", "app:v2"}
    assert [says(e2b, f"app{tag}") for tag in (":v1", ":v2", ":default", "")] == ["one", "two", "two", "two"]
    assert Template.assign_tags("app:v1", ["default", "stable"]).tags == ["default", "stable"]
    assert says(e2b, "app") == says(e2b, "app:stable") == "one"
    Template.remove_tags("app", ["v1", "v2"])
    assert tags() == {"default", "stable"}
    with pytest.raises(SandboxException, match="v1"):
        e2b.create("app:v1")
    with pytest.raises(TemplateException, match="v1"):
        Template.assign_tags("app:v1", "other")


def test_a_template_is_found_described_listed_and_deleted(e2b):
    assert not Template.exists("app") and Template.exists("base")
    build = Template.build(saying("kept"), "app", tags=["default", "v1"])
    Template.build(base(), "other")
    e2b.server.crash_and_restart()
    info = Template.get_info("app")
    assert Template.exists("app") and (info.template_id, info.names) == (build.template_id, ["app"])
    assert (info.build_status, info.default_build.status) == (TemplateBuildStatus.READY,) * 2
    pages, names = Template.list(limit=1), []
    while pages.has_next:
        names += [name for one in pages.next_items() if not one.is_default for name in one.names]
    assert sorted(names) == ["app", "other"]

    sbx = e2b.create(build.template_id)
    assert sbx.get_info().template_id == build.template_id
    assert Template.delete("app") and not Template.delete("app") and not Template.exists("app")
    assert set(listing(e2b.server.host)) == {"other"} and sbx.files.read("says") == "kept"
    with pytest.raises(TemplateNotFoundException):
        Template.get_info("app")


def test_a_build_needs_the_key_and_a_name_that_an_image_can_have(e2b):
    with pytest.raises(AuthenticationException):
        Template.build(base(), "app", api_key="e2b_" + "0" * 40)
    for name in ("host", "../app", "a b"):
        with pytest.raises(BuildException, match=r"^400"):
            Template.build(base(), name)
    assert listing(e2b.server.host) == {}


def test_the_size_of_a_build_is_the_default_of_its_sandboxes(e2b):
    def size(described) -> tuple[int, int]:
        return described.cpu_count, described.memory_mb

    sbx = built(e2b, base(), cpu_count=1, memory_mb=384)
    assert size(sbx.get_info()) == size(Template.get_info("app").default_build) == (1, 384)
    assert size(e2b.create("app", memory_mb=256).get_info()) == (1, 256)


def test_the_start_command_runs_in_each_sandbox_and_create_waits_until_it_is_ready(e2b):
    start = f"sleep 0.5; echo $(id -un) $PWD $WORD $({RANDOM}) >> log; touch /tmp/ready; exec sleep 600"
    steps = base().set_envs({"WORD": "hi"}).set_workdir("/app")
    Template.build(steps.set_start_cmd(start, wait_for_file("/tmp/ready")), "app")
    one, two = (output(e2b.create("app"), "cat log; pgrep -cx sleep").split() for _ in range(2))
    assert one[:3] == two[:3] == ["user", "/app", "hi"] and one[3] != two[3]
    assert one[4:] == two[4:] == ["1"]


def test_a_create_that_is_sent_again_waits_for_the_ready_command_too(e2b):
    start = "until [ -e /tmp/go ]; do sleep 0.05; done; sleep 0.5; touch /tmp/ready; exec sleep 600"
    Template.build(base().set_start_cmd(start, wait_for_file("/tmp/ready")), "app")

    def create() -> str:
        return output(e2b.create("app", idempotency_key="once"), "ls /tmp/ready")

    with ThreadPoolExecutor() as pool:
        first = pool.submit(create)
        (name,) = wait_for(e2b.ids)
        second = pool.submit(create)
        e2b.server.output("exec", name, "--", "touch", "/tmp/go")
        assert [first.result(), second.result()] == ["/tmp/ready\n"] * 2
    assert e2b.ids() == {name}


def test_a_create_whose_caller_hung_up_is_ready_when_it_is_sent_again(e2b):
    Template.build(base().set_start_cmd("touch /tmp/ready; exec sleep 600", "test -e /tmp/ready"), "app")
    body = b'{"templateID": "app", "allow_internet_access": false}'
    for step in range(20):
        headers = {"X-API-Key": e2b.server.token, "Idempotency-Key": f"key{step}"}
        with contextlib.closing(e2b.server.connection()) as connection:
            connection.request("POST", "/sandboxes", body, headers)
            time.sleep(step / 1000)
        assert output(e2b.create("app", idempotency_key=f"key{step}"), "ls /tmp/ready") == "/tmp/ready\n"
    assert len(e2b.ids()) == 20


@pytest.mark.parametrize("route", ["/sandboxes", "/sandboxes/{}/fork"], ids=["create", "fork"])
def test_the_start_command_runs_even_if_the_caller_hangs_up(e2b, route):
    nap = Nap()
    Template.build(base().set_start_cmd(f"exec {nap}", "true"), "app")
    route = route.format(e2b.create("app").sandbox_id)
    body = b'{"templateID": "app", "allow_internet_access": false}'
    for step in range(300):
        with contextlib.closing(e2b.server.connection()) as connection:
            connection.request("POST", route, body, {"X-API-Key": e2b.server.token})
            time.sleep(step / 1000)
        if len(e2b.ids()) > 10:
            break
    wait_for(lambda: 10 < len(e2b.ids()) == nap.count(), "a start command in each sandbox")


def test_a_start_command_that_fails_is_reported_and_leaves_no_sandbox(e2b):
    with pytest.raises((BuildException, SandboxException), match="start command"):
        built(e2b, base().set_start_cmd("exit 7", "false"))
    assert e2b.ids() == set()


@pytest.mark.parametrize("image", ["busybox", "debian"])
@pytest.mark.one_user
@pytest.mark.one_example
def test_sudo_works_in_an_image_that_has_none(any_e2b, image):
    host = any_e2b.server.host
    if image == "debian":
        succeed(host, "image", "import", debian_tar(), image)
    else:
        store(host, image)
    shell(host, image, "test ! -e /usr/bin/sudo")
    script = "echo $(id -un) $(sudo id -un) | sudo tee -a /etc/note"
    sbx = built(any_e2b, Template().from_image(image).run_cmd(script))
    line = f"user {sudo_user(any_e2b)}\n"
    assert output(any_e2b.create(image), script) == output(sbx, script) == line
    assert output(sbx, "cat /etc/note; sudo sh -c 'exit 7' || echo $?") == f"{line}{line}7\n"


def test_one_file_is_copied_twice_and_user_keeps_sudo_under_root(e2b):
    need(e2b.server.host.can(Ability.MANY_IDS), "subordinate ids")
    steps = (
        base(e2b.server.host.tree({"a": "text"}))
        .set_workdir("/one")
        .copy("a", ".")
        .set_workdir("/two")
        .copy("a", ".")
    )
    sbx = built(e2b, steps.set_user("root"))
    assert output(sbx, "cat /one/a /two/a; sudo whoami", user="user") == "texttextroot\n"


def test_the_wait_for_readiness_is_not_the_callers_time_and_every_caller_waits(e2b):
    ready = "/dev/shm/ready"
    Template.build(base().set_start_cmd(f"sleep 2; touch {ready}", wait_for_file(ready)), "app")
    e2b.create("app", timeout=1)
    sbx = e2b.create("app")
    sbx.pause(keep_memory=False)
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda _: Sandbox.connect(sbx.sandbox_id).files.exists(ready), range(2)))
