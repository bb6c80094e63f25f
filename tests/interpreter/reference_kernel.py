"""Runs the cells on its standard input in a real ipykernel. Prints each one's messages and reply, as JSON."""

import json
import sys

from jupyter_client.manager import start_new_kernel

options = ["--InteractiveShell.colors=nocolor"]
manager, client = start_new_kernel(cwd=sys.argv[1], extra_arguments=options, startup_timeout=150)
answers = []
for code in json.load(sys.stdin):
    messages = []
    reply = client.execute_interactive(
        code, output_hook=messages.append, allow_stdin=False, stop_on_error=False, timeout=150
    )
    answers.append([[message["msg_type"], message["content"]] for message in [*messages, reply]])
manager.shutdown_kernel(now=True)
json.dump(answers, sys.stdout)
