"""apt in the `host` image: it installs where Arenite is root, and elsewhere says to take an image."""

import subprocess
from pathlib import Path

import pytest

from harness import Host, need
from harness.e2b_sdk import E2b, failure, output
from harness.host import variant
from harness.server import Server

CONTROL = """Package: greeter
Version: 1
Architecture: all
Maintainer: none
Depends: libc6, bash
Description: prints a word
"""
# As many packages do: a folder for a system group, and a question with a default answer.
POSTINST = """#!/bin/sh -e
. /usr/share/debconf/confmodule
install -d -g adm /var/log/greeter
update-alternatives --install /usr/bin/greet greet /usr/bin/greeter 1
"""
INDEX = (
    "(dpkg-deb --field greeter.deb; echo Filename: greeter.deb; stat -c 'Size: %s' greeter.deb) > Packages"
)
SECRET = "s3cret"


@pytest.fixture(scope="module")
def package(tmp_path_factory) -> bytes:
    need("apt-get")
    tree = tmp_path_factory.mktemp("greeter")
    files = {
        "DEBIAN/control": CONTROL,
        "DEBIAN/postinst": POSTINST,
        "usr/bin/greeter": "#!/bin/sh\necho hello\n",
    }
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
        (tree / name).chmod(0o755)
    subprocess.run(["dpkg-deb", "--root-owner-group", "--build", tree], check=True)
    return Path(f"{tree}.deb").read_bytes()


@pytest.mark.parametrize(
    "name", ["native-root", pytest.param("gvisor-root", marks=pytest.mark.only_with_all)]
)
def test_sudo_installs_a_package_in_the_default_template_and_a_fork_keeps_it(name, package):
    with Host(variant(name)) as host, Server(host, "--pool", "0") as server, E2b(server) as e2b:
        sandbox = e2b.create()
        sandbox.files.write("greeter.deb", package)
        assert output(sandbox, "dpkg -S /usr/bin/apt-get") == "apt: /usr/bin/apt-get\n"
        output(sandbox, "sudo apt-get install -y ./greeter.deb")
        [fork] = sandbox.fork()
        assert output(fork, "greet; stat -c %G /var/log/greeter") == "hello\nadm\n"
        output(fork, "sudo dpkg --remove greeter && ! test -e /usr/bin/greeter")
        assert "greeter" in failure(e2b.create(), "dpkg --status greeter").stderr
        assert not Path("/usr/bin/greeter").exists()


def test_apt_has_the_hosts_public_sources_and_none_of_its_logins(package):
    public = "deb [trusted=yes] http://127.0.0.1:8000/ ./"
    with Host(variant("native-root")) as host:
        settings = {
            "sources.list": f"{public}\r\n# deb http://a:{SECRET}@127.0.0.2/ ./\ndeb http://127.0.0.3/ ./\n",
            "sources.list.d/a.sources": f"Types: deb\nURIs: http://me:{SECRET}@127.0.0.4/\nSuites: ./\n",
            "sources.list.d/b.list": f"deb http://127.0.0.5/{SECRET}XY12345/deb ./\n",
            "auth.conf.d/paid.conf": f"machine 127.0.0.3 login me password {SECRET}\n",
            "apt.conf.d/proxy": f'Acquire::http::Proxy "http://me:{SECRET}@127.0.0.6";\n',
        }
        script = f"""
            grep -r {SECRET} /etc /var/lib/apt /var/cache && exit 1
            {{ {INDEX}; sha256sum greeter.deb | sed 's/^/SHA256: /; s/  .*//' >> Packages
            python3 -m http.server 8000 &
            until curl -s 127.0.0.1:8000; do sleep 0.05; done
            apt-get update --error-on=any; apt-get install -y greeter; }} >&2
            greet; cat /etc/apt/sources.list /etc/apt/sources.list.d/*
        """
        options = ["--copy", host.file("greeter.deb", package), "--timeout", "60s"]
        mounts = [f"mount --bind {host.tree(settings)} /etc/apt"]
        assert host.output(*options, "--", "sh", "-ec", script, mounts=mounts) == f"hello\n{public}\n"


@pytest.mark.parametrize("name", ["native-user", "native-delegated", "docker-root"])
def test_elsewhere_the_error_says_to_take_an_image(name, package):
    with Host(variant(name)) as host, Server(host, "--pool", "0") as server, E2b(server) as e2b:
        sandbox = e2b.create()
        sandbox.files.write("greeter.deb", package)
        for command in ("apt-get update", "apt-get install -y jq", "apt-get install -y ./greeter.deb"):
            assert "Use an image such as debian:12" in failure(sandbox, f"sudo {command}").stderr, command
