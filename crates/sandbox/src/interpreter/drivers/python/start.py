"""The first code of the driver that runs. `python.rs` appends the call."""

import builtins
import sys


def load_driver(sources: "dict[str, str]") -> object:
    # Or a file in the working folder could stand in for a module that the driver needs.
    if "" in sys.path:
        sys.path.remove("")
    imports = type(sys)("arenite_imports")
    # The driver's modules share a copy of the builtins, which no cell changes.
    vars(imports)["__builtins__"] = dict(vars(builtins))
    exec(compile(sources["arenite_imports"], "<arenite_imports>", "exec"), vars(imports))
    imports.install(sources, imports)
    return imports.load("arenite_driver")
