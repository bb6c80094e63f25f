"""A tour of the E2B SDK and its code interpreter. The server and the key come from the environment.

pip install -r examples/e2b/python/requirements.txt
arenite serve -- python examples/e2b/python/quickstart.py
"""

from e2b_code_interpreter import Sandbox  # type: ignore[import-untyped]


def main() -> None:
    with Sandbox.create(allow_internet_access=False, timeout=600) as sbx:
        # Run a shell command and wait for it.
        print(sbx.commands.run("echo hello from the sandbox").stdout, end="")

        # Read a command's output while it runs.
        script = "for n in 1 2 3; do echo step $n; sleep 0.2; done"
        done = sbx.commands.run(script, on_stdout=lambda text: print(text, end="", flush=True))
        print("exit code", done.exit_code)

        # Send a file in, work on it, and fetch the result. Paths start at /home/user.
        sbx.files.write("fruit.txt", "pear\napple\nfig\n")
        sbx.commands.run("sort -o sorted.txt fruit.txt")
        print("sorted:", *sbx.files.read("sorted.txt").split())

        # Run cells of Python. Variables last from one to the next, and the last expression is the result.
        sbx.run_code("fruit = open('fruit.txt').read().split()")
        print("shortest:", sbx.run_code("min(fruit, key=len)").text)


if __name__ == "__main__":
    main()
