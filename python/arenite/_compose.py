"""Gives the server the local files and variables that a compose file uses.

The server parses the files, and asks for what they refer to. It may be another person's, so it gets only what
lies in a compose file's folder, or is named in the text that it has been sent."""

from __future__ import annotations

import codecs
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from ._units import write_duration
from .errors import InvalidRequestError
from .options import ComposeOptions, StrPath, as_list, check_names, policy_of, present
from .types import ComposePlan, PlannedBuild

Document = StrPath | Mapping[str, Any]
"""A compose file, a folder that has one, or a file's content as a `dict`."""

USUAL_NAMES = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"]

# A file can use these without naming them.
_IMPLIED_VARIABLES = ("HOME", "COMPOSE_PROFILES")
_LONGEST_FILE = 1 << 20


class ComposeRequest:
    def __init__(self, documents: Document | Sequence[Document], options: Mapping[str, Any]) -> None:
        check_names(options, ComposeOptions)
        self._compose_files: list[str] = []
        self._files: dict[str, str | None] = {}
        self._variables: dict[str, str | None] = {}
        self._given_variables = options.get("variables") or {}
        self.body = present(
            {
                **{name: options.get(name) for name in ("name", "allow_host", "backend", "tags")},
                "compose_files": self._compose_files,
                "env_files": [self._add_file(path) for path in as_list(options.get("env_files"))],
                "files": self._files,
                "variables": self._variables,
                "profiles": as_list(options.get("profiles")),
                "lifetime": write_duration("lifetime", options.get("lifetime")),
                "network": policy_of(options),
            }
        )
        for document in [documents] if isinstance(documents, str | os.PathLike | Mapping) else documents:
            self.add(document)

    def add(self, document: Document) -> None:
        """It is merged over those before it. A `dict` counts as lying beside the first, or else in this
        folder."""
        if isinstance(document, Mapping):
            folder = os.path.dirname(self._compose_files[0]) if self._compose_files else os.getcwd()
            path = os.path.join(folder, f"<document {len(self._compose_files) + 1}>.yaml")
            self._files[path] = json.dumps(document, ensure_ascii=False, default=os.fspath)
            self._compose_files.append(path)
            return
        for path in _usual_files(document) if os.path.isdir(document) else [os.fspath(document)]:
            self._compose_files.append(self._add_file(path))

    def _add_file(self, path: str) -> str:
        absolute = os.path.abspath(path)
        self._files[absolute] = _read_text(absolute)
        return absolute

    def supply(self, plan: ComposePlan) -> None:
        """Adds what the server still wants."""
        for path in plan.wanted_files:
            self._check_may_send(path)
            try:
                self._files[path] = _read_text(os.path.normpath(path))
            # A Python environment is often a folder with the name `.env`.
            except (FileNotFoundError, IsADirectoryError):
                self._files[path] = None
        for name in plan.wanted_variables:
            is_named = name in _IMPLIED_VARIABLES or any(name in text for text in self._sent_texts())
            self._variables[name] = (
                self._given_variables.get(name, os.environ.get(name)) if is_named else None
            )

    def build_options(self, build: PlannedBuild) -> dict[str, Any]:
        """For a build of `build.context`. Refuses one that the files do not ask for."""
        self._check_may_send(build.context)
        if build.dockerfile and not _is_within(build.dockerfile, build.context):
            self._check_may_send(build.dockerfile)
        options = {"file": build.dockerfile, "args": build.args, "target": build.target}
        return present({**options, "no_cache": build.no_cache, "net": None if build.has_network else "none"})

    def _sent_texts(self) -> list[str]:
        return [text for text in [*self._files.values(), *self._variables.values()] if text]

    def _check_may_send(self, path: str) -> None:
        path = os.path.normpath(path)
        if any(_is_within(path, os.path.dirname(file)) for file in self._compose_files):
            return
        # Paths start from a compose file's folder, and never from that of a file of variables.
        documents = [file for file in self._files if file.endswith((".yaml", ".yml"))]
        folders = {os.path.dirname(file) for file in [*self._compose_files, *documents]}
        for word in {
            word for text in self._sent_texts() for word in re.findall(r"""[^\s"',\[\]{}]+""", text)
        }:
            if word.startswith("~"):
                word = os.environ.get("HOME", "") + word[1:]
            if any(_leads_to(os.path.normpath(os.path.join(folder, word)), path) for folder in folders):
                return
        raise InvalidRequestError(
            f"{path!r} lies outside the compose file's folder, so it is sent to the server only if the file "
            "has its whole path, without a variable or a space"
        )


def _is_within(path: str, folder: str) -> bool:
    return PurePath(os.path.normpath(path)).is_relative_to(os.path.normpath(folder))


def _leads_to(named: str, path: str) -> bool:
    """Whether a file that names `named` makes use of `path`. An included project has a `.env` of its own."""
    folder = os.path.dirname(named) if named.endswith((".yaml", ".yml")) else named
    return path in (named, os.path.join(folder, ".env"))


def _usual_files(folder: StrPath) -> list[str]:
    for name in USUAL_NAMES:
        if os.path.isfile(path := os.path.join(folder, name)):
            stem = os.path.splitext(path)[0]
            overrides = list(filter(os.path.isfile, [f"{stem}.override.yaml", f"{stem}.override.yml"]))
            return [path, *overrides[:1]]
    raise InvalidRequestError(f"there is no compose.yaml in {os.path.abspath(folder)!r}; name the file")


def _read_text(path: str) -> str:
    with open(path, "rb") as file:
        content = file.read(_LONGEST_FILE + 1)
    if len(content) > _LONGEST_FILE:
        raise InvalidRequestError(f"cannot use {path!r}: it is over 1 MiB")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("latin-1")
