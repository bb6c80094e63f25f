"""Runs where inspect-ai is installed, in a folder of the test's own. Prints what each check has come to, as
JSON.

They share one process, since importing Inspect takes seconds."""

import asyncio
import contextlib
import json
import os
import traceback
from pathlib import Path
from unittest import mock

import anyio
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import ComposeConfig, SandboxUnavailableError, sandbox
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv
from inspect_ai.util._subprocess import init_max_subprocesses

from arenite import Client

outcomes = {}


def check(function):
    try:
        function()
        outcomes[function.__name__] = "passed"
    except Exception:
        outcomes[function.__name__] = traceback.format_exc()


def write(name: str, text: str) -> str:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return str(Path(name).resolve())


def run(config, work, samples=None, **options):
    """Runs `work` in each sample."""

    @solver
    def own():
        async def solve(state, _):
            await work(state)
            return state

        return solve

    task = Task(samples or [Sample("a")], solver=own(), sandbox=("arenite", config) if config else "arenite")
    return evaluate(task, "mockllm/model", **options)


def evaluate(task, model, **options):
    (log,) = eval(task, model, display="none", log_realtime=False, **options)
    assert log.status == "success", log.error.traceback
    return log


def refusal(config) -> str:
    (log,) = eval(
        Task([Sample("a")], solver=[], sandbox=("arenite", config)), "mockllm/model", display="none"
    )
    return log.error.message


async def output_of(line: str, name: str | None = None) -> str:
    done = await sandbox(name).exec(["bash", "-c", line])
    assert done.success, done
    return done.stdout


async def run_the_self_check() -> None:
    """Each check has a sandbox of its own, so those that sleep do it together. Three need a user that is not
    root, as they do on Docker."""
    provider, config = registry_find_sandboxenv("arenite"), write("own/Dockerfile", ORDINARY_USER)
    await provider.task_init("self-check", config)
    turns = asyncio.Semaphore(6)
    init_max_subprocesses(6)

    async def run_one(name: str) -> None:
        async with turns:
            environments = await provider.sample_init("self-check", config, {})
            try:
                await getattr(self_check, name)(environments["default"])
                outcomes[f"self_check.{name}"] = "passed"
            except Exception:
                outcomes[f"self_check.{name}"] = traceback.format_exc()
            await provider.sample_cleanup("self-check", config, environments, False)

    await asyncio.gather(*map(run_one, sorted(self_check.__all__, key=lambda name: "timeout" not in name)))
    await provider.task_cleanup("self-check", config, True)


ORDINARY_USER = """
FROM host
RUN useradd --create-home checker
USER checker
WORKDIR /home/checker
"""

TWO_SERVICES = """
services:
  agent:
    image: host
    x-default: true
    command: sleep infinity
    depends_on: {site: {condition: service_healthy}}
  site:
    build: {context: site, args: {FLAG: "${SAMPLE_METADATA_FLAG}"}}
    command: python3 -m http.server 8000
    healthcheck: {test: "bash -c ': < /dev/tcp/127.0.0.1/8000'", interval: 50ms, retries: 1000}
networks:
  default: {internal: true}
"""


@check
def a_model_reaches_a_second_service_that_is_built_for_its_sample():
    write("two/site/Dockerfile", "FROM host\nARG FLAG\nWORKDIR /site\nRUN echo $FLAG > flag")

    def answer(messages, *_):
        if messages[-1].role == "tool":
            output = ModelOutput.from_content("mockllm", messages[-1].text)
        else:
            output = ModelOutput.for_tool_call(
                "mockllm", "bash", {"command": "curl -s site:8000/flag; cat given"}
            )
        # Or Inspect would download a tokenizer, to count.
        output.usage = ModelUsage()
        return output

    flags = ["first", "second"]
    samples = [
        Sample("a", target=f"{it}\nfile", metadata={"flag": it}, files={"given": "file"}) for it in flags
    ]
    config = ("arenite", write("two/compose.yaml", TWO_SERVICES))
    task = Task(samples, solver=[use_tools(bash()), generate()], scorer=includes(), sandbox=config)
    log = evaluate(task, get_model("mockllm/model", custom_outputs=answer))
    assert [sample.scores["includes"].value for sample in log.samples] == ["C", "C"], log.samples[0].messages


@check
def a_dockerfile_gives_root_no_network_and_a_way_in():
    async def work(_):
        assert await output_of("id -un; cat /set-up") == "root\nyes\n"
        box = sandbox().as_type(registry_find_sandboxenv("arenite")).sandbox
        assert not box.details.network.public
        assert box.name in (await sandbox().connection()).command
        assert (await sandbox().exec(["no-such-program"])).returncode == 127
        assert not (await sandbox().exec(["true"], cwd="/none")).success
        assert (await output_of("yes | head -c 11M; echo end")).endswith("y\nend\n")
        (refused,) = await asyncio.gather(output_of("echo \0"), return_exceptions=True)
        assert str(refused) == "embedded null byte"
        await box.delete()
        with contextlib.suppress(SandboxUnavailableError):
            await output_of("true")
            raise AssertionError("a deleted sandbox ran a command")

    run(write("plain/a.Dockerfile", "FROM host\nENV A=b"), work, [Sample("a", setup="echo yes > /set-up")])


@check
def commands_take_turns_as_on_docker():
    async def work(_):
        alone = "mkdir /tmp/turn && sleep 0.1 && rmdir /tmp/turn"
        await asyncio.gather(*(output_of(alone) for _ in range(3)))
        assert (await sandbox().exec(["id", "-u"], user="root:root")).stdout == "0\n"

    run(write("turns/Dockerfile", "FROM host"), work, max_subprocesses=1)


@check
def a_task_without_a_file_runs_on_the_usual_image_unless_another_is_chosen():
    async def work(_):
        found.append(await output_of("echo $WHICH"))

    found = []
    assert "ARENITE_INSPECT_IMAGE=host" in refusal(None)
    Client().images.build("python:3.12-bookworm", text="FROM host\nENV WHICH=usual")
    run(None, work)
    with mock.patch.dict(os.environ, ARENITE_INSPECT_IMAGE="host"):
        run(None, work)
    assert found == ["usual\n", "\n"]


@check
def a_folder_of_this_machine_is_mounted_only_for_reading():
    def config(access: str):
        folder = Path(write("data/file", "shared")).parent
        service = {"image": "host", "volumes": [f"{folder}:/data:{access}"]}
        return ComposeConfig.model_validate({"services": {"default": service}})

    async def work(_):
        assert await output_of("cat /data/file") == "shared"

    run(config("ro"), work)
    assert "add `:ro`" in refusal(config("rw"))


@check
def groups_and_their_volumes_go_unless_they_are_to_be_kept():
    async def work(_):
        await output_of("touch /data/file")

    services = "services: {default: {image: host, volumes: ['data:/data']}}\nvolumes: {data: {}}"
    config, client = write("kept/compose.yaml", services), Client()
    run(config, work)
    assert client.groups.list() == client.volumes.list() == []
    assert "would share" in refusal(write("shared/compose.yaml", services.replace("{}", "{name: all}")))
    run(config, work, sandbox_cleanup=False)
    assert len(client.groups.list()) == len(client.volumes.list()) == 1
    anyio.run(registry_find_sandboxenv("arenite").cli_cleanup, None)
    assert client.groups.list() == client.volumes.list() == []


anyio.run(run_the_self_check)
print(json.dumps(outcomes))
