"""A tour of the Concave SDK. The server and the key come from the environment.

pip install -r examples/concave/python/requirements.txt
arenite serve -- python examples/concave/python/quickstart.py
"""

from typing import Any
from urllib.request import urlopen

from concave import Sandbox  # type: ignore[import-untyped]

HOME = "/home/user"


def show(event: dict[str, Any]) -> None:
    if event["type"] == "stdout":
        print(event["data"], flush=True)


def main() -> None:
    with Sandbox.create(internet_access=False, lifetime="10m") as sbx:
        # Run Python code and wait for it.
        print(sbx.run("print('hello from the sandbox')").stdout, end="")

        # Read a shell command's output while it runs.
        script = "for n in 1 2 3; do echo step $n; sleep 0.2; done"
        done = sbx.execute(script, streaming=True, callback=show)
        print("exit code", done.returncode)

        # Send a file in, work on it, and fetch the result.
        sbx.files.write(f"{HOME}/fruit.txt", "pear\napple\nfig\n")
        sbx.execute("sort -o sorted.txt fruit.txt")
        print("sorted:", *sbx.files.read(f"{HOME}/sorted.txt").split())

        # Start a web server, wait until it listens, and reach it from outside.
        sbx.execute("python3 -u -m http.server --bind 127.0.0.1 8000 > server.log 2>&1 &")
        sbx.execute("until grep -q Serving server.log; do sleep 0.05; done")
        url = sbx.network.publish(8000)
        with urlopen(f"{url}/sorted.txt") as response:
            print("served:", *response.read().decode().split())


if __name__ == "__main__":
    main()
