"""A small Jupyter kernel, for what R's never does. A cell is Python, and runs among these globals.

Its second argument is how it treats a Unix socket's address: `ipc`, `colon` or `refuse`.
"""

import json
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import zmq
from jupyter_client.session import Session

info, sockets = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2]
if info["transport"] == "ipc" and sockets == "refuse":
    sys.exit("only tcp")
session = Session(key=info["key"].encode())
# Ending a context waits until its messages have been sent.
context, output_context = zmq.Context(), zmq.Context()
separator = "-" if info["transport"] == sockets else ":"
interrupted = threading.Event()


def bind(name: str, kind: int) -> Any:
    socket = (output_context if name == "iopub" else context).socket(kind)
    socket.sndhwm = 0
    socket.bind(f"{info['transport']}://{info['ip']}{separator}{info[name + '_port']}")
    return socket


def wait_for_interrupts(control: Any) -> None:
    while session.recv(control, mode=0)[1]["msg_type"] == "interrupt_request":
        interrupted.set()


def publish(kind: str, **content: Any) -> None:
    session.send(iopub, kind, content, parent=request)


signal.signal(signal.SIGINT, lambda *_: os._exit(99))
shell, iopub, stdin = bind("shell", zmq.ROUTER), bind("iopub", zmq.PUB), bind("stdin", zmq.ROUTER)
threading.Thread(target=wait_for_interrupts, args=[bind("control", zmq.ROUTER)], daemon=True).start()
while True:
    identities, request = session.recv(shell, mode=0)
    publish("status", execution_state="busy")
    exec(request["content"].get("code", ""))
    reply = request["msg_type"].replace("request", "reply")
    session.send(shell, reply, {"status": "ok"}, parent=request, ident=identities)
    publish("status", execution_state="idle")
