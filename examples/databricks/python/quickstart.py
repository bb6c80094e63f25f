"""A tour of the Databricks Sandbox API. The workspace and the token come from the environment.

pip install -r examples/databricks/python/requirements.txt
arenite serve -- python examples/databricks/python/quickstart.py
"""

import io
import secrets

from databricks.sdk import WorkspaceClient
from databricks.sdk.service.sandbox import Sandbox

HOME = "/home/sandbox-agent"


def main() -> None:
    w = WorkspaceClient()
    sandbox_id = f"quickstart-{secrets.token_hex(4)}"
    name = f"sandboxes/{sandbox_id}"
    w.sandbox.create_sandbox(Sandbox(display_name="Quickstart"), sandbox_id)
    try:
        # Run a command and wait for it. There is no shell unless you ask for one.
        done = w.sandbox.execute_command_sync(name, "echo", args=["hello from the sandbox"])
        print(done.stdout, end="")

        # Read a command's output while it runs.
        script = "for n in 1 2 3; do echo step $n; sleep 0.2; done"
        with w.sandbox.execute_command(name, "sh", args=["-c", script]) as process:
            for line in process.stdout:
                print(line, end="", flush=True)
            print("exit code", process.wait())

        # Send a file in, work on it, and fetch the result.
        w.sandbox.upload_file(name, io.BytesIO(b"pear\napple\nfig\n"), f"{HOME}/fruit.txt")
        w.sandbox.execute_command_sync(name, "sort", args=["-o", f"{HOME}/sorted.txt", f"{HOME}/fruit.txt"])
        contents = w.sandbox.download_file(name, f"{HOME}/sorted.txt").contents
        assert contents is not None
        with contents:
            print("sorted:", *contents.read().decode().split())
    finally:
        w.sandbox.delete_sandbox(name)


if __name__ == "__main__":
    main()
