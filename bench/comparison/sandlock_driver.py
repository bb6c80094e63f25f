"""Times sandlock, which on PyPI is a library with no command line. It forks its caller, so it gets a small
process of its own. Python's start and the import are not counted.

Each line of stdin is `[argv, until_output]`, and is answered with a line of milliseconds.
"""

import importlib
import json
import os
import sys
import time


def main() -> None:
    sandlock = importlib.import_module("sandlock")
    # The policy of its own quick start, without the writable /tmp.
    readable = list(filter(os.path.exists, ["/usr", "/lib", "/lib64", "/bin", "/etc", "/proc", "/dev"]))
    for line in sys.stdin:
        argv, until_output = json.loads(line)
        started = time.perf_counter()
        sandbox = sandlock.Sandbox(fs_readable=readable)
        if until_output:
            with sandbox.popen(argv, stdout=sandlock.StdioMode.PIPED) as process:
                printed = process.stdout.read(1)
                ended = time.perf_counter()
                is_success = process.wait().success and printed
        else:
            is_success = sandbox.run(argv).success
            ended = time.perf_counter()
        if not is_success:
            raise SystemExit(f"sandlock could not run {argv[0]}")
        print((ended - started) * 1000, flush=True)


if __name__ == "__main__":
    main()
