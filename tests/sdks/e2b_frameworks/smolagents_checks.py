"""smolagents' E2B executor. A script stands in for the model. ../test_e2b_clients.py runs this file."""

import io
import os
import zipfile

import pytest
from e2b import Sandbox, Template
from PIL import Image
from smolagents import (
    AgentError,
    AgentLogger,
    ChatMessage,
    CodeAgent,
    E2BExecutor,
    FinalAnswerTool,
    Model,
    tool,
)

assert os.environ["E2B_API_URL"] == os.environ["E2B_SANDBOX_URL"] == os.environ["ARENITE_URL"]

PEBBLE = {
    "pebble.py": "WEIGHT = 7",
    "pebble-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: pebble\nVersion: 1.0\n",
    "pebble-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "pebble-1.0.dist-info/RECORD": "",
}


@pytest.fixture(scope="module", autouse=True)
def _template(tmp_path_factory):
    """The executor runs `!pip install` in its default template. In this one, pip looks only in a folder."""
    context = tmp_path_factory.mktemp("context")
    with zipfile.ZipFile(context / "pebble-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in PEBBLE.items():
            wheel.writestr(name, text)
    steps = Template(context).from_base_image().copy("*.whl", "/wheels/")
    Template.build(steps.set_envs({"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/wheels"}), "code-interpreter-v1")
    yield
    assert Sandbox.list().next_items() == []


@pytest.fixture(scope="module")
def executor():
    made = E2BExecutor(["pebble"], AgentLogger(level=0))
    made.send_tools({"final_answer": FinalAnswerTool()})
    yield made
    made.cleanup()


def test_additional_imports_are_installed(executor):
    assert executor("import pebble; pebble.WEIGHT").output == "7"


def test_state_lasts_and_prints_are_logged(executor):
    assert executor("total = 40").output is None
    done = executor("print('adding'); total + 2")
    assert (done.output, done.logs, done.is_final_answer) == ("42", "adding\n", False)


def test_a_printed_line_is_logged_whole(executor):
    """The executor puts a line end between any two pieces of output."""
    code = "class Slow:\n    def __str__(self): return str(sum(range(50_000)) * 0)\nprint('a', Slow(), 'b')"
    assert {executor(code).logs for _ in range(20)} == {"a 0 b\n"}


def test_variables_are_sent_and_a_dict_comes_back_as_one(executor):
    executor.send_variables({"sizes": (1, 2), "word": "é"})
    assert executor("{word: sum(sizes)}").output == {"é": 3}


def test_an_error_has_the_output_so_far_and_the_traceback(executor):
    with pytest.raises(AgentError, match=r"(?s)before.*ZeroDivisionError\ndivision by zero\n.*1 / 0"):
        executor("print('before')\n1 / 0")
    assert executor("'alive'").output == "alive"


def test_a_picture_comes_back_as_an_image(executor):
    png = io.BytesIO()
    Image.new("RGB", (3, 2)).save(png, "PNG")
    code = f"class Picture:\n    def _repr_png_(self): return {png.getvalue()!r}\nPicture()"
    assert executor(code).output.size == (3, 2)


@pytest.mark.parametrize("answer", ["it's\né", {"sizes": (1, 2.5), "raw": b"\0"}, "x" * 200_000], ids=len)
def test_a_final_answer_arrives_whole(executor, answer):
    done = executor(f"try:\n    final_answer({answer!r})\nexcept Exception:\n    pass")
    assert (done.output, done.is_final_answer) == (answer, True)


@tool
def double(number: int) -> int:
    """Doubles a number.

    Args:
        number: Any number.
    """
    return 2 * number


class Script(Model):
    def __init__(self, *cells):
        super().__init__()
        self.cells = iter(cells)

    def generate(self, *_, **__):
        return ChatMessage(role="assistant", content=f"<code>\n{next(self.cells)}\n</code>")


def test_an_agent_uses_a_tool_recovers_from_an_error_and_answers():
    model = Script("import os; n = double(start)", "missing", "final_answer([n, os.environ['E2B_SANDBOX']])")
    with CodeAgent([double], model, executor_type="e2b", verbosity_level=0) as agent:
        assert agent.run("go", additional_args={"start": 21}) == [42, "true"]
        assert "NameError" in str(agent.memory.steps[2].error)
