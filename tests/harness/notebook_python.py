"""A Python with IPython, ipykernel and the usual data libraries, which scripts/test installs.

It is apart from the system's Python, where every other test of cells would pay for importing IPython.
"""

from pathlib import Path

from .basics import REPOSITORY, need


def notebook_python() -> Path:
    """The folder of the environment, for `--python`."""
    folder = (REPOSITORY / ".venv/notebook").resolve()
    need((folder / "installed").exists(), "the environment that `scripts/test --venv` makes")
    return folder


def old_ipython() -> Path:
    """A folder for `PYTHONPATH` with IPython 7."""
    return notebook_python() / "old"
