"""A user's program on another machine, which knows the server only by an exported folder."""

import sys
from pathlib import Path

from .host import Host

USE_BOTH_SDKS = """
import io, os, urllib.request
import concave
from databricks.sdk import WorkspaceClient
from databricks.sdk.service.sandbox import Sandbox

assert os.environ["DATABRICKS_HOST"] == os.environ["CONCAVE_SANDBOX_BASE_URL"] == os.environ["ARENITE_URL"]

api = WorkspaceClient().sandbox
name = api.create_sandbox(Sandbox(), "far").name
api.upload_file(name, io.BytesIO(b"uploaded"), "/tmp/note")
print(api.execute_command_sync(name, "cat", args=["/tmp/note"]).stdout)
with api.execute_command(name, "/bin/sh", args=["-c", "echo asked; read word; echo $word"]) as process:
    print(process.stdout.readline(timeout=60), end="")
    process.stdin.write("answered\\n")
    print(process.stdout.read(), end="")
api.delete_sandbox(name)

with concave.Sandbox.create(internet_access=False) as sbx:
    sbx.files.write("/home/user/index.html", "published")
    print(sbx.execute("echo executed; busybox httpd -p 127.0.0.1:8000").stdout, end="")
    url = sbx.network.publish(8000)
    print(urllib.request.urlopen(url, timeout=60).read().decode())
    print(url)
"""


def use_both_sdks(client: Host, exported: Path) -> str:
    """Returns the address at which a published port was fetched. The sandboxes need busybox."""
    script = '. "$0/env.sh"; exec "$@"'
    done = client.outside(["bash", "-ec", script, exported, sys.executable, "-c", USE_BOTH_SDKS])
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    *printed, url = done.stdout.splitlines()
    assert printed == ["uploaded", "asked", "answered", "executed", "published"]
    return url
