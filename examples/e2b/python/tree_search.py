"""A beam search that branches a loaded session. Each candidate step runs in a fork of its parent.

    pip install -r examples/e2b/python/requirements.txt
    arenite serve -- python examples/e2b/python/tree_search.py

The data is loaded once. A step changes it in place, and no step ever has to be undone.
In an agent, a model would propose the steps.
"""

from dataclasses import dataclass

from e2b_code_interpreter import Sandbox  # type: ignore[import-untyped]

BEAM_WIDTH, DEPTH = 2, 3

# Readings of a gauge that should show 20. It drifts, some are spikes, and -999 stands for a missing one.
LOAD = """
import random, statistics
random.seed(1)
readings = [(hour, 20 + hour / 1000 + random.gauss(0, 0.1)) for hour in range(5000)]
readings = [(hour, random.choices([value, value * 10, -999], [96, 2, 2])[0]) for hour, value in readings]
values = lambda: [value for _, value in readings]
"""
STEPS = {
    "drop missing": "readings[:] = [it for it in readings if it[1] != -999]",
    "drop spikes": "top = 2 * statistics.median(values())\n"
    "readings[:] = [it for it in readings if it[1] < top]",
    "remove drift": "slope, _ = statistics.linear_regression(*zip(*readings))\n"
    "readings[:] = [(hour, value - slope * hour) for hour, value in readings]",
}
ERROR = "statistics.fmean(abs(value - 20) for value in values())"


@dataclass
class Node:
    sandbox: Sandbox
    steps: list[str]
    error: float


def run(sandbox: Sandbox, code: str) -> str:
    execution = sandbox.run_code(code)
    if execution.error:
        raise RuntimeError(execution.error.traceback)
    return execution.text or ""


def expand(parent: Node) -> list[Node]:
    children = []
    for (name, code), fork in zip(STEPS.items(), parent.sandbox.fork(count=len(STEPS)), strict=True):
        if isinstance(fork, Exception):
            raise fork
        children.append(Node(fork, [*parent.steps, name], float(run(fork, f"{code}\n{ERROR}"))))
    return children


def main() -> None:
    root = Sandbox.create(allow_internet_access=False)
    beam = [Node(root, [], float(run(root, LOAD + ERROR)))]
    print(f"error {beam[0].error:.2f} as loaded")
    for _ in range(DEPTH):
        children = sorted((child for node in beam for child in expand(node)), key=lambda node: node.error)
        for node in beam + children[BEAM_WIDTH:]:
            node.sandbox.kill()
        beam = children[:BEAM_WIDTH]
        print(f"error {beam[0].error:.2f} after: {', '.join(beam[0].steps)}")
    for node in beam:
        node.sandbox.kill()


if __name__ == "__main__":
    main()
