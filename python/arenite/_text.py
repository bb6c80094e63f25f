"""Text for the user, which may have come from a sandbox."""

import os
import sys
import warnings

from .errors import AreniteWarning

_PACKAGE = os.path.dirname(__file__) + os.sep


def printable(text: str) -> str:
    """Without the characters that a terminal would act on."""
    return "".join(it if it.isprintable() or it in "\n\t" else repr(it)[1:-1] for it in text)


def warn(message: str) -> None:
    """Shown as coming from the user's own line, so Python shows it once for that line."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(printable(message), AreniteWarning, stacklevel=level)
