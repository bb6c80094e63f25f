"""Runs cells in the Jupyter kernel that its argument names. `drivers/mod.rs` has the protocol.

It must work on Python 3.8, and with jupyter_client 6.1 or later.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from typing import Any, NoReturn

import zmq  # type: ignore[import-not-found, unused-ignore]
from jupyter_client import KernelManager, kernelspec  # type: ignore[import-not-found, unused-ignore]
from jupyter_core.paths import jupyter_path  # type: ignore[import-not-found, unused-ignore]

CHANNEL = 3
MAX_RESULT_BYTES = 24 << 20
MAX_ERROR_CHARACTERS = 1 << 20
# How long a kernel has to open its Unix sockets, before it is taken for one that only knows TCP.
IPC_TIMEOUT = 20.0
# Their ZeroMQ library has no Unix sockets.
JVM_LANGUAGES = {"clojure", "groovy", "java", "kotlin", "scala"}
# A kernel says that it is busy just before it starts to heed interrupts.
INTERRUPT_DELAY = 0.1
BASE64_FORMATS = {"application/pdf", "image/gif", "image/jpeg", "image/png", "image/webp"}
COLOUR = re.compile(r"\x1b\[[0-9;]*m")

Json = Any


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def read_channel(size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        piece = os.read(CHANNEL, size - len(data))
        if not piece:
            os._exit(0)
        data += piece
    return bytes(data)


def read_request() -> list[str]:
    size = b""
    while not size.endswith(b"\n"):
        size += read_channel(1)
    return read_channel(int(size)).decode().split("\0")[:-2]


def encode(value: Json) -> bytes:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), ensure_ascii=False)
    return text.encode(errors="replace")


def send(kind: str, body: Json) -> None:
    write_all(CHANNEL, encode({kind: body}) + b"\n")
    read_channel(1)


def send_result(content: Json, is_main: bool = False, is_update: bool = False) -> None:
    """Leaves out the formats that do not fit, and plain text last of all."""
    data = content.get("data") or {}
    formats, room = {}, MAX_RESULT_BYTES
    for kind in sorted(data, key=lambda kind: kind != "text/plain"):
        value = data[kind]
        if kind in BASE64_FORMATS and isinstance(value, str):
            value = "".join(value.split())
        size = len(encode(value))
        if size <= room:
            formats[kind] = value
            room -= size
        else:
            write_all(2, f"arenite: a result's {kind} is left out, since it is over 24 MiB\n".encode())
    display_id = (content.get("transient") or {}).get("display_id")
    display_id = None if display_id is None else str(display_id)
    send("result", {"main": is_main, "formats": formats, "display_id": display_id, "update": is_update})


def send_help(data: Json) -> None:
    """What a notebook would show in its pager."""
    if "text/plain" in data:
        data["text/plain"] = COLOUR.sub("", data["text/plain"])
    send_result({"data": data})


def send_error(content: Json) -> None:
    lines = content.get("traceback") or []
    fields = {
        "name": str(content.get("ename") or "Error"),
        "value": str(content.get("evalue") or ""),
        "traceback": lines if isinstance(lines, str) else "\n".join(map(str, lines)),
    }
    send("error", {key: COLOUR.sub("", text[-MAX_ERROR_CHARACTERS:]) for key, text in fields.items()})


def send_output(kind: str, content: Json) -> None:
    """Other kinds of message, such as those of widgets, have no reader."""
    if kind == "stream":
        write_all(2 if content.get("name") == "stderr" else 1, content["text"].encode(errors="replace"))
    elif kind in ("display_data", "execute_result", "update_display_data"):
        send_result(content, is_main=kind == "execute_result", is_update=kind == "update_display_data")
    elif kind == "clear_output":
        send("clear", {"wait": bool(content.get("wait"))})


def r_strings(texts: list[str]) -> str:
    literals = ('"' + "".join(f"\\x{byte:02x}" for byte in text.encode()) + '"' for text in texts)
    return f"c({', '.join(literals)})"


def variable_scripts(language: str, variables: dict[str, str]) -> tuple[str, str]:
    """Code that sets the variables, and code that puts them back. `kernels.rs` names the same languages."""
    if language == "r":
        change = f"""
            new <- structure({r_strings(list(variables.values()))}, names = {r_strings(list(variables))})
            options(arenite.replaced = Sys.getenv(names(new), NA, names = TRUE))
            do.call(Sys.setenv, as.list(new))"""
        restore = """
            old <- options(arenite.replaced = NULL)[[1]]
            Sys.unsetenv(names(old))
            if (!all(is.na(old))) do.call(Sys.setenv, as.list(old[!is.na(old)]))"""
        wrapper = "base::local({%s}, base::new.env(parent = base::baseenv()))"
        return wrapper % change, wrapper % restore
    change = (
        f"import os; new = {variables!r}\n"
        "os.arenite_replaced = {name: os.environ.get(name) for name in new}; os.environ.update(new)"
    )
    restore = (
        "import os\n"
        "for name, value in vars(os).pop('arenite_replaced').items():\n"
        "    os.environ.pop(name, None) if value is None else os.environ.update({name: value})"
    )
    wrapper = "__import__('builtins').exec(%r, {})"
    return wrapper % change, wrapper % restore


def private_folder() -> str:
    """A socket's path must be short, and the folder must not be in a snapshot."""
    for parent in ("/dev/shm", "/tmp"):
        with contextlib.suppress(OSError):
            return tempfile.mkdtemp(prefix="arenite-kernel-", dir=parent)
    return tempfile.mkdtemp(prefix="arenite-kernel-")


class Kernel:
    """A kernel's process, and the connections to it."""

    def __init__(self, manager: Any):
        self.manager, self.session = manager, manager.session
        # The manager's own sockets are not the same kind in every version.
        self.context = zmq.Context()
        # A kernel drops the output that a subscriber has no room for.
        self.context.setsockopt(zmq.RCVHWM, 0)
        self.context.setsockopt(zmq.RECONNECT_IVL, 20)
        self.poller = zmq.Poller()
        # What the process writes to its descriptors 1 and 2, as a child of a cell may.
        (out, out_end), (err, err_end) = os.pipe(), os.pipe()
        self.pipes = {out: 1, err: 2}
        for pipe in self.pipes:
            os.set_blocking(pipe, False)
            self.poller.register(pipe, zmq.POLLIN)
        try:
            manager.start_kernel(stdout=out_end, stderr=err_end)
        finally:
            os.close(out_end)
            os.close(err_end)
        self.process = manager.provisioner.process if hasattr(manager, "provisioner") else manager.kernel
        self.early_output = b""
        self.repeats_its_pipes = False
        self.shell, self.control, self.stdin = (self.connect(name) for name in ("shell", "control", "stdin"))
        self.iopub = self.connect("iopub")

    def connect(self, name: str) -> Any:
        if name == "iopub":
            socket = self.context.socket(zmq.SUB)
            socket.subscribe(b"")
        else:
            socket = self.context.socket(zmq.DEALER)
            socket.identity = self.session.bsession
            # With this, it is writable only once it is connected.
            socket.immediate = True
        separator = "-" if self.manager.transport == "ipc" else ":"
        port = getattr(self.manager, f"{name}_port")
        socket.connect(f"{self.manager.transport}://{self.manager.ip}{separator}{port}")
        self.poller.register(socket, zmq.POLLIN)
        return socket

    def receive(self, socket: Any) -> Json:
        """The next message, or None."""
        while socket.poll(0):
            # This is raised for a message that has the wrong signature.
            with contextlib.suppress(ValueError):
                return self.session.recv(socket)[1]
        return None

    def read_pipes(self) -> list[tuple[int, bytes]]:
        pieces = []
        for pipe, descriptor in list(self.pipes.items()):
            with contextlib.suppress(BlockingIOError):
                piece = os.read(pipe, 1 << 20)
                pieces.append((descriptor, piece))
                if not piece:
                    self.poller.unregister(pipe)
                    del self.pipes[pipe]
        return pieces

    def is_starting(self) -> bool:
        is_alive = self.process.poll() is None
        for _, piece in self.read_pipes():
            self.early_output = (self.early_output + piece)[-4000:]
        return is_alive

    def link_sockets(self) -> None:
        """Some kernels put a colon before a Unix socket's number, as they would before a port."""
        for port in self.manager.ports:
            if os.path.exists(f"{self.manager.ip}:{port}"):
                with contextlib.suppress(FileExistsError):
                    os.symlink(f"{self.manager.ip}:{port}", f"{self.manager.ip}-{port}")

    def wait_until_ready(self) -> bool:
        """Returns whether every channel has been connected."""
        is_ipc, give_up = self.manager.transport == "ipc", time.monotonic() + IPC_TIMEOUT
        while not self.shell.poll(20, zmq.POLLOUT):
            if not self.is_starting() or (is_ipc and time.monotonic() > give_up):
                return False
            if is_ipc:
                self.link_sockets()
        # Output is lost until the subscription has arrived, which only some output can show.
        while True:
            self.session.send(self.shell, "kernel_info_request", {})
            while not self.shell.poll(20):
                if not self.is_starting():
                    return False
            info = (self.receive(self.shell) or {}).get("content", {})
            if is_ipc:
                self.link_sockets()
            if self.iopub.poll(100):
                break
        for socket in (self.control, self.stdin):
            socket.poll(1000, zmq.POLLOUT)
        self.repeats_its_pipes = info.get("implementation") == "ipython" or self.has_replaced_stdout()
        return True

    def has_replaced_stdout(self) -> bool:
        """A kernel that captures its descriptors sends their output as messages, and also passes it on."""
        try:
            stdout = os.stat(f"/proc/{self.process.pid}/fd/1")
        except OSError:
            return False
        return not any(os.path.samestat(stdout, os.fstat(pipe)) for pipe in self.pipes)

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def interrupt(self) -> None:
        if self.manager.kernel_spec.interrupt_mode == "message" and self.control.poll(0, zmq.POLLOUT):
            self.session.send(self.control, "interrupt_request", {})
        else:
            self.signal(signal.SIGINT)

    def exit_likewise(self) -> NoReturn:
        """The host then reports how the kernel ended."""
        code = self.process.wait()
        if code < 0:
            with contextlib.suppress(OSError):
                signal.signal(-code, signal.SIG_DFL)
            os.kill(os.getpid(), -code)
        os._exit(code)


def start_kernel(name: str) -> Kernel:
    """Once it is connected, its sockets' names and its key's file are deleted, so nobody else can join."""
    # By default it would import IPython, which makes a folder in the home.
    specs = kernelspec.KernelSpecManager(kernel_dirs=jupyter_path("kernels"), ensure_native_kernel=False)
    is_jvm = specs.get_kernel_spec(name).language.lower() in JVM_LANGUAGES
    for transport in ["tcp"] if is_jvm else ["ipc", "tcp"]:
        folder = private_folder()
        try:
            manager = KernelManager(
                kernel_name=name,
                kernel_spec_manager=specs,
                transport=transport,
                ip=f"{folder}/socket" if transport == "ipc" else "127.0.0.1",
                connection_file=f"{folder}/connection.json",
                cache_ports=False,
            )
            kernel = Kernel(manager)
            if kernel.wait_until_ready():
                return kernel
            kernel.signal(signal.SIGKILL)
            kernel.context.destroy(linger=0)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    write_all(2, kernel.early_output)
    kernel.exit_likewise()


class Bridge:
    """Passes cells to a kernel, and its output back."""

    def __init__(self, kernel: Kernel):
        self.kernel = kernel
        self.is_interrupted = False
        self.signals, signals_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(signals_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGINT, self.note_interrupt)
        kernel.poller.register(self.signals, zmq.POLLIN)

    def note_interrupt(self, *_: object) -> None:
        self.is_interrupted = True

    def wait(self, seconds: float | None = None) -> dict[Any, int]:
        """Waits for the kernel or a signal. Exits once the kernel has, and its output has been read."""
        has_ended = self.kernel.process.poll() is not None
        if has_ended:
            seconds = 0.05
        ready = dict(self.kernel.poller.poll(None if seconds is None else 1000 * seconds))
        if has_ended and self.kernel.iopub not in ready:
            self.forward_pipes()
            self.kernel.exit_likewise()
        if self.signals in ready:
            os.read(self.signals, 4096)
        if self.kernel.control in ready:
            self.kernel.receive(self.kernel.control)
        # Some kernels ask though they were told not to, and would wait for ever.
        if self.kernel.stdin in ready:
            question = self.kernel.receive(self.kernel.stdin)
            self.kernel.session.send(self.kernel.stdin, "input_reply", {"value": ""}, parent=question)
        return ready

    def forward_pipes(self) -> None:
        for descriptor, piece in self.kernel.read_pipes():
            if not self.kernel.repeats_its_pipes:
                write_all(descriptor, piece)

    def wait_for_request(self) -> list[str]:
        """Output between cells belongs to none."""
        self.kernel.poller.register(CHANNEL, zmq.POLLIN)
        while True:
            ready = self.wait()
            self.kernel.read_pipes()
            self.kernel.receive(self.kernel.iopub)
            self.kernel.receive(self.kernel.shell)
            if CHANNEL in ready:
                self.kernel.poller.unregister(CHANNEL)
                return read_request()

    def execute(self, code: str, silent: bool = False) -> Json:
        """Returns the kernel's reply. Silent code is our own, and is not interrupted."""
        kernel = self.kernel
        options = {"store_history": not silent, "allow_stdin": False, "stop_on_error": False}
        content = {"code": code, "silent": silent, "user_expressions": {}, **options}
        while not kernel.shell.poll(0, zmq.POLLOUT):
            self.wait(0.05)
        request = kernel.session.send(kernel.shell, "execute_request", content)["header"]["msg_id"]
        reply = error = busy_since = None
        is_idle = False
        while reply is None or not is_idle:
            must_interrupt = self.is_interrupted and not silent and not is_idle and reply is None
            if must_interrupt and busy_since and time.monotonic() > busy_since + INTERRUPT_DELAY:
                self.is_interrupted = False
                kernel.interrupt()
            ready = self.wait(0.02 if must_interrupt else None)
            if kernel.iopub not in ready:
                self.forward_pipes()
            message = kernel.receive(kernel.iopub) or kernel.receive(kernel.shell)
            if message is None:
                continue
            kind, content = message["msg_type"], message["content"]
            cause = message["parent_header"] or {}
            is_ours = cause.get("msg_id") == request
            if is_ours and kind == "status":
                busy_since = busy_since or time.monotonic()
                is_idle = content.get("execution_state") == "idle"
            elif is_ours and kind == "execute_reply":
                reply = content
            elif is_ours and kind == "error":
                error = error or content
            # An earlier cell's thread is heard too, but not what the kernel said as it started.
            elif not silent and (is_ours or cause.get("msg_type") == "execute_request"):
                send_output(kind, content)
        self.forward_pipes()
        if error:
            send_error(error)
        elif reply.get("status") != "ok":
            send_error({"ename": "Aborted", "evalue": "the kernel did not finish the cell", **reply})
        return reply

    def run_cell(self, code: str, variables: dict[str, str]) -> None:
        if variables:
            language = self.kernel.manager.kernel_spec.language.lower()
            change, restore = variable_scripts(language, variables)
            if self.execute(change, silent=True).get("status") != "ok":
                return
        for payload in self.execute(code).get("payload") or []:
            if payload.get("source") == "page":
                send_help(payload.get("data") or {})
            elif payload.get("source") == "ask_exit" and not payload.get("keepkernel"):
                os._exit(0)
        if variables:
            self.execute(restore, silent=True)

    def serve(self) -> NoReturn:
        while True:
            number, _, code, *variables = self.wait_for_request()
            self.is_interrupted = False
            send("begin", int(number))
            self.run_cell(code, dict(variable.split("=", 1) for variable in variables))
            send("end", int(number))


if __name__ == "__main__":
    os.set_inheritable(CHANNEL, False)
    try:
        started = start_kernel(sys.argv[1])
    except (OSError, kernelspec.NoSuchKernel) as failure:
        write_all(2, f"cannot start the Jupyter kernel {sys.argv[1]}: {failure}\n".encode())
        os._exit(1)
    Bridge(started).serve()
