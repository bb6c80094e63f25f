#!/usr/bin/env python3
"""Checks that no Rust files import each other in a circle.

A file imports the files that define the items which it names, in `use` lines or in paths. Re-exports are
followed to the definition. Declaring a module, or only re-exporting an item, is no import.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

ItemPath = tuple[str, ...]

NOT_CODE = re.compile(r'//.*|r(#*)"(?s:.*?)"\1|\'(?:\\.|[^\'\\])\'|"(?:\\(?s:.)|[^"\\])*"')
USE = re.compile(r"^\s*(pub(?:\([^)]*\))? )?use ([^;]+);", re.M)
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


def expand(tree: str) -> Iterator[tuple[ItemPath, str]]:
    """Each path of a `use` line, with the name that it is given."""
    tree = tree.strip()
    if "{" not in tree:
        path, _, alias = tree.partition(" as ")
        if path:
            yield tuple(path.split("::")), alias or path.split("::")[-1]
        return
    head, _, body = tree.partition("{")
    prefix = tuple(head.removesuffix("::").split("::"))
    depth, branch = 0, ""
    for character in body.removesuffix("}") + ",":
        if character != "," or depth:
            depth += (character == "{") - (character == "}")
            branch += character
            continue
        for rest, name in expand(branch):
            if rest == ("self",):
                yield prefix, prefix[-1] if name == "self" else name
            else:
                yield prefix + rest, name
        branch = ""


class Module:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.code = NOT_CODE.sub("", file.read_text().split("#[cfg(test)]\nmod ")[0])
        self.names: dict[str, ItemPath] = {}
        self.exports: set[str] = set()
        self.globs: list[ItemPath] = []
        self.used: list[ItemPath] = []
        body = USE.sub("", self.code)
        for is_public, tree in USE.findall(self.code):
            for path, name in expand(" ".join(tree.split())):
                if name == "*":
                    self.globs.append(path[:-1])
                    continue
                self.names[name] = path
                if is_public:
                    self.exports.add(name)
                if not is_public or re.search(rf"(?<!mod )\b{name}\b", body):
                    self.used.append(path)
        self.used += [tuple(path.split("::")) for path in PATH.findall(body)]

    def defines(self, name: str) -> bool:
        return bool(re.search(rf"^\S.*\b(struct|enum|fn|trait|type|const|static) {name}\b", self.code, re.M))


class Crate:
    def __init__(self, source: Path) -> None:
        self.modules: dict[ItemPath, Module] = {}
        for file in source.rglob("*.rs"):
            parts = file.relative_to(source).with_suffix("").parts
            is_top = parts[-1] == "mod" or parts in [("lib",), ("main",)]
            self.modules[parts[:-1] if is_top else parts] = Module(file)

    def definition(self, here: ItemPath, path: ItemPath) -> ItemPath | None:
        """The module that defines what `path` names in `here`. None for a module, or for another crate."""
        if not path:
            return None
        first, rest = path[0], path[1:]
        module = self.modules[here]
        if first in ("crate", "self", "super"):
            return self.definition({"crate": (), "self": here, "super": here[:-1]}[first], rest)
        if (*here, first) in self.modules and (rest or first not in module.names):
            return self.definition((*here, first), rest)
        if first in module.names and module.names[first][0] != first:
            return self.definition(here, module.names[first] + rest)
        if module.defines(first):
            return here
        for glob in module.globs:
            child = (*here, glob[-1])
            source = self.modules.get(child)
            if source and (source.defines(first) or first in source.exports):
                return self.definition(child, path)
        return None

    def circles(self) -> Iterator[list[Path]]:
        imports = {}
        for here, module in self.modules.items():
            found = (self.definition(here, path) for path in module.used)
            imports[module.file] = {self.modules[it].file for it in found if it is not None and it != here}
        while True:
            try:
                TopologicalSorter(imports).prepare()
            except CycleError as error:
                circle = error.args[1][::-1]
                imports[circle[0]].remove(circle[1])
                yield circle
            else:
                return


def main() -> None:
    faults = []
    for source in [ROOT / "src", *sorted(ROOT.glob("crates/*/src"))]:
        for circle in Crate(source).circles():
            names = " -> ".join(str(file.relative_to(source)) for file in circle)
            faults.append(f"a circle of imports in {source.relative_to(ROOT)}: {names}")
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
