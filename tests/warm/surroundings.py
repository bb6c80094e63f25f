"""Prints all that a program can rely on at its start. A warm and a cold start must print the same."""

import sys

modules = sorted(sys.modules)

import atexit  # noqa: E402
import gc  # noqa: E402
import json  # noqa: E402
import locale  # noqa: E402
import multiprocessing  # noqa: E402
import os  # noqa: E402
import resource  # noqa: E402
import signal  # noqa: E402
import subprocess  # noqa: E402
import threading  # noqa: E402
import time  # noqa: E402
import traceback  # noqa: E402


def stream(text):
    raw = getattr(text.buffer, "raw", text.buffer)
    kinds = [type(text.buffer).__name__, text.name, text.mode, text.encoding, text.errors]
    return [*kinds, text.line_buffering, text.write_through, text.seekable(), text.isatty(), raw.closefd]


def depth():
    try:
        return depth() + 1
    except RecursionError:
        return 0


def nested(levels):
    """Recurses in C, which needs the stack to grow."""
    return levels and max(map(nested, [levels - 1])) + 1


def read(name):
    with open(f"/proc/self/{name}", errors="surrogateescape") as file:
        return file.read()


def in_thread():
    results = []
    thread = threading.Thread(target=lambda: results.append(threading.get_native_id() != os.getpid()))
    thread.start()
    thread.join()
    return results


def in_pools():
    results = {}
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            results[method] = pool.map(abs, [-1])
    return results


def facts():
    status = dict(line.split(":\t", 1) for line in read("status").splitlines() if ":\t" in line)
    interesting = ["Name", "Umask", "Uid", "Gid", "Groups", "SigBlk", "SigIgn", "SigCgt", "CapEff", "Seccomp"]
    limits = [name for name in dir(resource) if name.startswith("RLIMIT_")]
    grown = bytearray(1 << 20)
    grown *= 64
    return {
        "modules": modules,
        "arguments": [sys.argv, getattr(sys, "orig_argv", None), read("cmdline"), str(sys.flags)],
        "main": {name: str(value).partition(" at 0x")[0] for name, value in dunders.items()},
        "path": [sys.path, [type(finder).__name__ for finder in sys.meta_path], len(sys.path_hooks)],
        "variables": [list(os.environ.items()), subprocess.check_output("env", text=True)],
        "folder": [os.getcwd(), sorted(os.listdir("/proc/self/fd"))],
        "executable": [sys.executable, sys.prefix, os.readlink("/proc/self/exe")],
        "streams": [stream(text) for text in (sys.stdin, sys.stdout, sys.stderr)],
        "input": sys.stdin.read(),
        "status": {name: status[name] for name in interesting},
        "limits": {name: resource.getrlimit(getattr(resource, name)) for name in limits},
        "cores": [os.cpu_count(), len(os.sched_getaffinity(0))],
        "signals": [str(signal.getsignal(number)) for number in range(1, 32)],
        "stack": [[frame.name for frame in traceback.extract_stack()], depth(), nested(300)],
        "locale": [locale.setlocale(locale.LC_CTYPE), sys.getfilesystemencoding(), time.tzname],
        "thread": [threading.main_thread().native_id == os.getpid(), threading.active_count(), in_thread()],
        "collector": [gc.isenabled(), gc.get_threshold(), gc.callbacks, sys.gettrace(), sys.getprofile()],
        "memory": grown.count(0),
        "clock": abs(time.time() - os.stat("/proc/self").st_mtime) < 600,
        "pools": in_pools(),
    }


dunders = {name: value for name, value in vars().items() if name.startswith("__") and name != "__builtins__"}
if __name__ == "__main__":
    atexit.register(print, "at exit", file=sys.stderr)
    print(json.dumps(facts()))
    raise LookupError("with a traceback")
