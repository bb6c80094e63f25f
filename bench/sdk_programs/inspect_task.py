"""For bench/sdk.py: runs a task whose samples each write a file and run a command, and prints its
milliseconds."""

import json
import os
import sys
import time

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import ExecResult, SandboxEnvironment, sandbox, sandboxenv, subprocess

import arenite.inspect  # noqa: F401

settings, provider, count = json.loads(sys.argv[1]), sys.argv[2], int(sys.argv[3])


@sandboxenv(name="none")
class NoSandbox(SandboxEnvironment):
    content = ""

    @classmethod
    async def sample_init(cls, task_name, config, metadata):
        return {"default": cls()}

    @classmethod
    async def sample_cleanup(cls, task_name, config, environments, interrupted):
        pass

    async def exec(self, cmd, *arguments, **options):
        return ExecResult(True, 0, self.content, "")

    async def write_file(self, file, contents):
        self.content = contents

    async def read_file(self, file, text=True):
        raise NotImplementedError


@sandboxenv(name="docker-run")
class DockerRun(NoSandbox):
    @classmethod
    def default_concurrency(cls):
        return 2 * len(os.sched_getaffinity(0))

    @classmethod
    async def sample_init(cls, task_name, config, metadata):
        environment = cls()
        environment.container = (await subprocess(settings["run"])).stdout.strip()
        return {"default": environment}

    @classmethod
    async def sample_cleanup(cls, task_name, config, environments, interrupted):
        await subprocess([*settings["docker"], "rm", "--force", environments["default"].container])

    async def exec(self, cmd, input=None, *arguments, **options):
        return await subprocess([*settings["docker"], "exec", "-i", self.container, *cmd], input=input)

    async def write_file(self, file, contents):
        await self.exec(["tee", file], contents)


@solver
def write_and_run():
    async def solve(state, generate):
        await sandbox().write_file("answer", state.input_text)
        done = await sandbox().exec(["cat", "answer"])
        assert done.stdout == state.input_text, done
        return state

    return solve


os.chdir(settings["folder"])
samples = [Sample(f"sample {number}") for number in range(count)]
task = Task(samples, solver=write_and_run(), sandbox=provider)
began = time.perf_counter()
(log,) = eval(task, "mockllm/model", display="none")
taken = time.perf_counter() - began
assert log.status == "success", log.error
print(taken * 1000)
