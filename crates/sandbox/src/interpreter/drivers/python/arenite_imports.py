"""Imports: of the driver's own modules, of what those need, and of libraries that the driver adapts."""

from __future__ import annotations

import sys
from _frozen_importlib_external import PathFinder
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

sources: dict[str, str] = {}
modules: dict[str, ModuleType] = {}
after_import: dict[str, Callable[[Any], None]] = {}
# As it was before any cell ran.
own_path = list(sys.path)
isolated_threads: list[int] = []
own_builtins = globals()["__builtins__"]
python_import = __import__


def install(texts: dict[str, str], this_module: ModuleType) -> None:
    sources.update(texts)
    modules[__name__] = this_module
    own_builtins["__import__"] = import_for_driver
    sys.meta_path.insert(0, Finder())


def load(name: str) -> ModuleType:
    if name not in modules:
        module = type(sys)(name)
        vars(module)["__builtins__"] = own_builtins
        exec(compile(sources[name], f"<{name}>", "exec"), vars(module))
        modules[name] = sys.modules[name] = module
    return modules[name]


def import_for_driver(name: str, *details: Any) -> Any:
    """What `import` does in the driver's modules."""
    return load(name) if name in sources else isolated(python_import, name, *details)


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls it. What it imports is looked for on the original path first."""
    isolated_threads.append(get_ident())
    try:
        return function(*arguments)
    finally:
        isolated_threads.remove(get_ident())


def watch(name: str, adapt: Callable[[Any], None]) -> None:
    """Calls `adapt` with that module, as soon as anything has imported it."""
    after_import[name] = adapt
    if name in sys.modules:
        adapt(sys.modules[name])


class Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = None
        if path is None and get_ident() in isolated_threads and name not in sys.builtin_module_names:
            spec = PathFinder.find_spec(name, own_path)
        if name in after_import:
            for finder in sys.meta_path:
                if not spec and finder is not self and hasattr(finder, "find_spec"):
                    spec = finder.find_spec(name, path, target)
            if spec and spec.loader:
                spec.loader = AdaptingLoader(spec)
        return spec


class AdaptingLoader:
    def __init__(self, spec: Any):
        self.spec, self.loader = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self.spec.loader = module.__loader__ = self.loader
        self.loader.exec_module(module)
        after_import[self.spec.name](module)
