"""Shorthand for one sandbox, through the Databricks SDK."""

import io

from databricks.sdk.service.sandbox import ComputeSpec, Sandbox, SandboxSpec
from google.protobuf.duration_pb2 import Duration

from .server import fresh_name

HOME = "/home/sandbox-agent"


def seconds(count: float) -> Duration:
    duration = Duration()
    duration.FromMilliseconds(int(count * 1000))
    return duration


class Box:
    def __init__(self, api, name: str):
        self.api, self.name, self.id = api, name, name.removeprefix("sandboxes/")

    @staticmethod
    def create(api, **compute) -> "Box":
        sandbox = Sandbox(spec=SandboxSpec(compute=ComputeSpec(**compute)))
        return Box(api, api.create_sandbox(sandbox, fresh_name()).name)

    def run(self, script: str, **options):
        return self.api.execute_command_sync(self.name, "/bin/sh", args=["-c", script], **options)

    def output(self, script: str, **options) -> str:
        result = self.run(script, **options)
        assert result.exit_code == 0, result
        return result.stdout

    def stream(self, script: str, **options):
        return self.api.execute_command(self.name, "/bin/sh", args=["-c", script], **options)

    def write(self, path: str, content: bytes, **options) -> None:
        self.api.upload_file(self.name, io.BytesIO(content), path, **options)

    def read(self, path: str, **options) -> bytes:
        with self.api.download_file(self.name, path, **options).contents as contents:
            return contents.read()

    def state(self) -> str:
        return self.api.get_sandbox(self.name).status.state.value.removeprefix("SANDBOX_STATE_")
