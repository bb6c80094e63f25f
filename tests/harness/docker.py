"""A real dockerd of the test's own, which changes nothing on the machine."""

import atexit
import contextlib
import functools
import http.client
import json
import os
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from .basics import IS_ROOT, PATIENCE, SYSTEM_PATH, Word, need, public_folder, remove_tree, wait_for
from .cgroups import Enclosure, parents
from .namespace import Namespace

# The daemons write in these whatever they are told, and would find the machine's own containerd there.
HIDDEN = ["/run", "/opt/containerd", "/etc/docker"]
UNUSED_PLUGINS = [
    "io.containerd.grpc.v1.cri",
    "io.containerd.internal.v1.opt",
    *(f"io.containerd.snapshotter.v1.{name}" for name in ("aufs", "btrfs", "devmapper", "zfs")),
]

# BuildKit takes a relative cgroup for one at the top of the hierarchy. This makes it relative again.
RUNC_FOR_BUILDKIT = """#!/bin/sh
for word; do
    [ -f "$word/config.json" ] && sed -i 's|"cgroupsPath":"/|"cgroupsPath":"|' "$word/config.json"
done
exec RUNC "$@"
"""


def _own_cgroups() -> Iterator[tuple[Path, Path]]:
    """For every hierarchy, also those that arenite does not use: this process's cgroup, as a
    folder, and where the hierarchy is mounted."""
    mounts = [line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        for _, _, _, root, point, *_, kind, _, options in reversed(mounts):
            serves = kind == "cgroup" and names.split(",")[0] in options.split(",")
            if (serves if names else kind == "cgroup2") and Path(path).is_relative_to(root):
                yield point / Path(path).relative_to(root), Path(point)
                break


class Engine:
    """It has its own mounts, and its own network unless it is given one. It can bind any folder of the
    machine outside /run. While it lasts, every user may use it, as if in the group `docker`.
    Only one made with `builds` may be asked to run BuildKit."""

    def __init__(self, network: Namespace | None = None, builds: bool = False):
        need(IS_ROOT, "root, to start dockerd")
        need(bool(parents()), "a cgroup for dockerd")
        need("dockerd", "docker.io")
        need("containerd")
        self.network, self.builds = network, builds

    def __enter__(self) -> "Engine":
        with contextlib.ExitStack() as undo:
            self.folder = Path(tempfile.mkdtemp(prefix="docker-", dir=public_folder()))
            undo.callback(remove_tree, self.folder)
            self.folder.chmod(0o755)
            self.socket, self.log = self.folder / "docker.sock", self.folder / "log"
            self.url = f"unix://{self.socket}"
            self._name = f"test-{self.folder.name}"
            undo.callback(self._remove_other_cgroups)
            undo.callback(self._reap)
            self.process: subprocess.Popen | None = None
            # Killing all in it is quicker than asking, and the mounts go with the last process.
            self.enclosure = Enclosure(self._name, None)
            undo.callback(self.enclosure.remove)
            self._start()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _reap(self) -> None:
        if self.process:
            self.process.wait(PATIENCE)

    def _cgroup_parent(self) -> str:
        if self.enclosure.version == 1:
            # Relative to the daemon's own, which in the hierarchies that bound it is the enclosure.
            return self._name
        _, point = next(_own_cgroups())
        return f"/{self.enclosure.tops[0].relative_to(point)}/containers"

    def _remove_other_cgroups(self) -> None:
        def gone() -> bool:
            tops = [own / self._name for own, _ in _own_cgroups()]
            folders = [folder for top in tops for folder, _, _ in os.walk(top, topdown=False)]
            for folder in folders:
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
            return not folders

        wait_for(gone, "the containers' cgroups to empty")

    def _search_path(self) -> str:
        if not self.builds or self.enclosure.version != 1:
            return SYSTEM_PATH
        wrapper = self.folder / "bin/runc"
        wrapper.parent.mkdir()
        wrapper.write_text(RUNC_FOR_BUILDKIT.replace("RUNC", need("runc")))
        wrapper.chmod(0o755)
        return f"{wrapper.parent}:{SYSTEM_PATH}"

    def _start(self) -> None:
        (self.folder / "daemon.json").write_text("{}")
        (self.folder / "containerd.toml").write_text(f"version = 2\ndisabled_plugins = {UNUSED_PLUGINS}\n")
        address = "/run/containerd/containerd.sock"
        containerd = ["containerd", f"--config={self.folder}/containerd.toml", f"--address={address}"]
        containerd += [f"--root={self.folder}/containerd", "--state=/run/containerd"]
        dockerd = ["dockerd", f"--config-file={self.folder}/daemon.json", f"--containerd={address}"]
        dockerd += [f"--data-root={self.folder}/data", "--exec-root=/run/docker", "--pidfile=/run/docker.pid"]
        dockerd += [f"--host={self.url}", "--group=root", f"--cgroup-parent={self._cgroup_parent()}"]
        dockerd += ["--exec-opt=native.cgroupdriver=cgroupfs", "--bridge=none"]
        dockerd += [f"--{name}=false" for name in ("iptables", "ip6tables", "ip-forward", "ip-masq")]
        steps = [
            *(f"echo 0 > {shlex.quote(str(door))}" for door in self.enclosure.doors()),
            *(f"mount -n -t tmpfs -o mode=755 tmpfs {path}" for path in HIDDEN if os.path.isdir(path)),
            *(self.network.mounts if self.network else [f"{need('ip')} link set lo up"]),
            # Left to start containerd, dockerd sleeps half a second.
            f"{shlex.join(containerd)} &",
            f"until [ -S {address} ]; do kill -0 $!; sleep 0.01; done",
            f"exec {shlex.join(dockerd)}",
        ]
        words = [need("unshare"), "--mount", "--propagation=slave", *([] if self.network else ["--net"])]
        with self.log.open("w") as log, self.network.entered() if self.network else contextlib.nullcontext():
            self.process = process = subprocess.Popen(
                [*words, "/bin/sh", "-ec", "\n".join(steps)],
                env={"PATH": self._search_path(), "HOME": str(self.folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                umask=0o022,
                start_new_session=True,
            )

        def answers() -> bool:
            assert process.poll() is None, self.log.read_text()
            with contextlib.suppress(OSError):
                return self.request("GET", "/_ping")[0] == 200
            return False

        wait_for(answers, "dockerd", PATIENCE)
        self.socket.chmod(0o666)

    def request(self, method: str, route: str, body: Any = None) -> tuple[int, bytes]:
        """A dict is sent as JSON, and bytes or a file as a tar archive."""
        headers = {"Content-Type": "application/json" if isinstance(body, dict) else "application/x-tar"}
        with contextlib.closing(http.client.HTTPConnection("docker", blocksize=1 << 20)) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(PATIENCE)
            connection.sock.connect(str(self.socket))
            body = json.dumps(body) if isinstance(body, dict) else body
            # An engine that stops reading says why in its answer.
            with contextlib.suppress(BrokenPipeError):
                connection.request(method, route, body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def api(self, method: str, route: str, body: Any = None) -> Any:
        """The answer to a request that must succeed: parsed if it is one JSON value, else bytes."""
        status, content = self.request(method, route, body)
        assert status < 400, f"{status} {content!r}"
        try:
            return json.loads(content)
        except ValueError:
            return content

    def _listing(self, route: str, label: str | None) -> Any:
        filters = json.dumps({"label": [label]} if label else {})
        return self.api("GET", f"{route}?{urlencode({'all': 1, 'filters': filters})}")

    def containers(self, label: str | None = None) -> list[str]:
        """Names, also of those that are stopped. `label` is KEY or KEY=VALUE."""
        found = self._listing("/containers/json", label)
        return sorted((one["Names"] or [one["Id"]])[0].removeprefix("/") for one in found)

    def volumes(self, label: str | None = None) -> list[str]:
        return sorted(one["Name"] for one in self._listing("/volumes", label)["Volumes"] or [])

    def import_image(self, tar_path: Path, name: str, changes: Sequence[str] = ()) -> str:
        """Makes an image of a root file system, and returns the name. `changes` are Dockerfile lines."""
        query = urlencode({"fromSrc": "-", "repo": name, "changes": changes}, doseq=True)
        with open(tar_path, "rb") as archive:
            status, progress = self.request("POST", f"/images/create?{query}", archive)
        assert status == 200 and b'"error"' not in progress, progress
        return name

    def cli(self, *args: Word, check: bool = True, **options: Any) -> subprocess.CompletedProcess:
        """Runs the docker client, which with `check` must succeed. The options are `subprocess.run`'s."""
        env = {"PATH": SYSTEM_PATH, "DOCKER_HOST": self.url, "DOCKER_CONFIG": str(self.folder / "client")}
        options = {"capture_output": True, "text": True, "timeout": PATIENCE, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run([need("docker"), *args], env={**env, **options.pop("env", {})}, **options)
        assert not check or done.returncode == 0, f"exit code {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done


@functools.cache
def engine() -> Engine:
    """One for this process, from its first use to the end."""
    started = Engine().__enter__()
    atexit.register(started.__exit__)
    return started
