"""The example image for E2B's code interpreter, with stand-ins for the packages that it would download."""

import pytest

from harness import REPOSITORY, images, need, packages
from harness.cells import Notebook
from harness.disks import Sandbox

NAMES = ["ipython", "numpy", "pandas", "matplotlib", "plotly"]
OFFLINE = "FROM host\nCOPY wheels /wheels\nENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels\n"


@pytest.mark.long
def test_cells_have_the_images_packages_and_not_the_hosts(server):
    need(server.host.outside(["python3", "-c", "import ensurepip"]).returncode == 0, "python3-venv")
    text = (REPOSITORY / "examples/e2b/code-interpreter-v1/Dockerfile").read_text()
    files = {f"wheels/{file}": wheel for name in NAMES for file, wheel in packages.wheel(name, "99").items()}
    context = server.host.tree({"Dockerfile": text.replace("FROM host\n", OFFLINE), **files})
    images.build(server.host, context, "--net", "none", name="example")
    # E2B's sandboxes have sudo, and their cells run as root.
    for options in ([], ["--sudo"]):
        book = Notebook(Sandbox.create(server, "--image", "example", "--net", "none", *options))
        assert book.text(f"{{__import__(name).VERSION for name in {NAMES}}}") == "{'99'}"
        assert book.run("!command -v pip").stdout == "/opt/venv/bin/pip\n"
