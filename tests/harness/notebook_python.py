"""A Python with IPython, ipykernel and the usual data libraries, which scripts/test installs.

It is apart from the system's Python, where every other test of cells would pay for importing IPython.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from .basics import REPOSITORY, need
from .cells import Notebook
from .disks import Sandbox
from .host import Word
from .server import Server

# For the `startup` of a notebook.
WITHOUT_IPYTHON = "import sys; sys.modules['IPython'] = None"
WITH_IPYTHON_7 = "import sys; sys.path.insert(0, sys.prefix + '/old')"


def notebook_python() -> Path:
    """The folder of the environment, for `--python`."""
    folder = (REPOSITORY / ".venv/notebook").resolve()
    need((folder / "installed").exists(), "the environment that `scripts/test --venv` makes")
    return folder


@contextlib.contextmanager
def notebook(server: Server, startup: str | None = None) -> Iterator[Notebook]:
    """A sandbox with that Python, which first runs `startup` whenever it starts."""
    options: list[Word] = ["--python", notebook_python(), "--net", "none", "--env", "GIVEN=at creation"]
    if startup:
        folder = server.host.tree({"sitecustomize.py": startup})
        options += ["--mount", f"{folder}:/startup", "--env", "PYTHONPATH=/startup"]
    sandbox = Sandbox.create(server, *options)
    yield Notebook(sandbox)
    sandbox.do("rm")
