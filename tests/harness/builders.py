"""Builds one case with Arenite or with BuildKit, and describes the image in a form that can be compared."""

import functools
import hashlib
import io
import json
import tarfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .basics import REPOSITORY, need
from .docker import Engine
from .host import Host
from .images import Image, busybox, file, listing, shell, tar

# The results of a recent BuildKit, which tests/compare_buildkit.py writes.
RECORD = REPOSITORY / "tests/images/buildkit_results.json"

# Every case has these files, and the links and modes that `write_context` adds.
FILES = ["a.txt", "b.txt", "run.sh", ".env", "dir/e", "dir/c.txt", "dir/sub/f.txt", "dir/sub/g.key"]
LINKS = {"soft": "a.txt", "dirlink": "dir", "dir/up": "../a.txt"}
MODES = {"b.txt": 0o600, "run.sh": 0o755, "dir": 0o750, "dir/sub": 0o711}

# A runtime has its own of these, whatever the image says.
MOUNTED = ("dev/", "proc/", "sys/", "etc/hosts/", "etc/hostname/", "etc/resolv.conf/")
# A sandbox has these even if its image does not.
PROVIDED = {f"{path} d 755 0:0" for path in ("run", "run/scripts", "var", "workspace")} | {
    "var/tmp d 1777 0:0"
}

LIST_FILES = """cd /; IFS='\n'; set -- $(ls -A | grep -vx -e dev -e proc -e sys)
find "$@" -exec stat -c '%n|%A|%a %u:%g|%i|%N' {} +; echo; find "$@" -type f -exec md5sum {} +"""

Outcome = dict[str, Any]
FAILED: Outcome = {"failed": True}


@dataclass
class Case:
    """A text with no FROM starts from `base`. The image must have a shell."""

    text: str
    files: dict[str, str | bytes] = field(default_factory=dict)
    arguments: dict[str, str] = field(default_factory=dict)
    target: str | None = None
    # The content of the secret `key`.
    secret: str | None = None
    fails: bool = False

    def write_context(self, host: Host) -> Path:
        text = self.text if "FROM " in self.text else f"FROM base\n{self.text}"
        tree = host.tree({**{name: name for name in FILES}, **self.files, "Dockerfile": text + "\n"})
        (tree / "empty").mkdir()
        for path in tree.rglob("*"):
            path.chmod(MODES.get(str(path.relative_to(tree)), 0o755 if path.is_dir() else 0o644))
        for name, target in LINKS.items():
            (tree / name).symlink_to(target)
        return tree

    def options(self, host: Host) -> list[str]:
        """For `docker build` and for Arenite."""
        options = [f"--build-arg={name}={value}" for name, value in self.arguments.items()]
        if self.target:
            options.append(f"--target={self.target}")
        if self.secret:
            options.append(f"--secret=id=key,src={host.file('key', self.secret)}")
        return options


def base_image() -> Image:
    return busybox(Cmd=["sh"], Env=["FROM_BASE=1"], Labels={"base": "yes"})


def _lines(entries: dict[str, tuple[str, object]]) -> set[str]:
    """Each entry is its description, and what it has in common with its hard links alone."""
    first_names: dict[object, str] = {}
    lines = set()
    for path, (text, identity) in sorted(entries.items()):
        first = first_names.setdefault(identity, path) if text.startswith("-") else path
        if not f"{path}/".startswith(MOUNTED):
            lines.add(f"{path} {text}" + (f" = {first}" if first != path else ""))
    return lines - PROVIDED


def _files_of_layers(layers: list[bytes]) -> set[str]:
    entries: dict[str, tuple[str, object]] = {}

    def remove_below(folder: Path) -> None:
        for name in [name for name in entries if name.startswith(f"{folder}/")]:
            del entries[name]

    for number, content in enumerate(layers):
        with tarfile.open(fileobj=io.BytesIO(content)) as layer:
            for path in (Path(name) for name in layer.getnames()):
                if path.name == ".wh..wh..opq":
                    remove_below(path.parent)
                elif path.name.startswith(".wh."):
                    remove_below(path.with_name(path.name[4:]))
                    entries.pop(str(path.with_name(path.name[4:])), None)
            for info in layer:
                path = Path(info.name)
                if path.name.startswith(".wh.") or not path.name:
                    continue
                kind = "d" if info.isdir() else "l" if info.issym() else "p" if info.isfifo() else "-"
                text = f"{kind} {info.mode & 0o7777:o} {info.uid}:{info.gid}"
                if kind == "l":
                    text += f" {info.linkname}"
                elif kind == "-":
                    text += f" {hashlib.md5(_read(layer, info.name)).hexdigest()[:12]}"
                if kind != "d" and entries.get(str(path), ("",))[0].startswith("d"):
                    remove_below(path)
                entries[str(path)] = (text, (number, Path(info.linkname) if info.islnk() else path))
    return _lines(entries)


def _read(archive: tarfile.TarFile, name: str) -> bytes:
    file = archive.extractfile(name)
    assert file, name
    return file.read()


@functools.cache
def _base_files() -> set[str]:
    return _files_of_layers([layer.blob.content for layer in base_image().layers])


def _outcome(files: set[str], settings: dict[str, Any]) -> Outcome:
    """Only what differs from the base's files is kept, so that a record stays short."""
    base = _base_files()
    settings = {name: value for name, value in settings.items() if value}
    return {"added": sorted(files - base), "removed": sorted(base - files), "settings": settings}


def outcome_of_saved(saved: bytes) -> Outcome:
    """For what `docker save` writes."""
    with tarfile.open(fileobj=io.BytesIO(saved)) as archive:
        (manifest,) = json.loads(_read(archive, "manifest.json"))
        config = json.loads(_read(archive, manifest["Config"]))["config"]
        files = _files_of_layers([_read(archive, name) for name in manifest["Layers"]])
    health = None
    if check := config.get("Healthcheck"):
        times = [check.get(name, 0) / 1e9 for name in ("Interval", "Timeout", "StartPeriod", "StartInterval")]
        health = [check["Test"], *times, check.get("Retries", 0)]
    settings = {
        "user": config.get("User"),
        "working_dir": (config.get("WorkingDir") or "").rstrip("/"),
        "envs": dict(pair.split("=", 1) for pair in config["Env"]),
        "entrypoint": config.get("Entrypoint"),
        "command": (config.get("Entrypoint") or []) + (config.get("Cmd") or []),
        "labels": config.get("Labels"),
        "exposed_ports": sorted(config.get("ExposedPorts") or []),
        "volumes": sorted(config.get("Volumes") or []),
        "on_build": config.get("OnBuild"),
        "stop_signal": config.get("StopSignal"),
        "health_check": health,
    }
    return _outcome(files, settings)


def build_with_arenite(host: Host, case: Case) -> tuple[Outcome, str]:
    """Also gives the build's log. The host has `base_image` as `base`."""
    done = host.call(["image", "build", "-t", "case", *case.options(host), case.write_context(host)])
    if done.returncode:
        assert done.returncode == 125 and "panicked" not in done.stderr, done.stderr
        return FAILED, done.stderr
    described, _, hashed = shell(host, "case", LIST_FILES, "--user=0:0", "--env=PATH=/bin").partition("\n\n")
    digests = {line[34:]: line[:12] for line in hashed.splitlines()}
    entries: dict[str, tuple[str, object]] = {}
    for line in described.splitlines():
        path, permissions, mode_and_owner, inode, quoted = line.split("|")
        text = f"{permissions[0]} {mode_and_owner}"
        if permissions[0] == "l":
            text += f" {quoted.partition(' -> ')[2][1:-1]}"
        elif permissions[0] == "-":
            text += f" {digests[path]}"
        entries[path] = (text, inode)
    image = listing(host)["case"]
    health = None
    if check := image["health_check"]:
        names = ("interval", "timeout", "start_period", "start_interval")
        health = [
            check["test"],
            *(float((check[name] or "0s")[:-1]) for name in names),
            check["retries"] or 0,
        ]
    same = [
        "user",
        "envs",
        "entrypoint",
        "command",
        "labels",
        "exposed_ports",
        "volumes",
        "on_build",
        "stop_signal",
    ]
    settings = {name: image[name] for name in same}
    settings |= {"working_dir": (image["working_dir"] or "").rstrip("/"), "health_check": health}
    return _outcome(_lines(entries), settings), done.stderr


def build_with_docker(engine: Engine, host: Host, case: Case) -> tuple[Outcome, str]:
    """With the BuildKit inside the engine, which has `base_image` as `base`."""
    # Debian's client talks to it without the buildx plugin.
    client = need("/usr/bin/docker", "docker.io")
    options = ["--network=none", "--progress=plain", *case.options(host), case.write_context(host)]
    env = {"DOCKER_BUILDKIT": "1"}
    done = engine.cli("build", "-t", "case", *options, executable=client, env=env, check=False)
    if done.returncode:
        return FAILED, done.stderr
    return outcome_of_saved(engine.api("GET", "/images/case/get")), done.stderr


def load_base(engine: Engine) -> None:
    image = base_image()
    manifest = [{"Config": "config.json", "RepoTags": ["base:latest"], "Layers": ["layer.tar"]}]
    parts = [file("config.json", image.config.content), file("layer.tar", image.layers[0].blob.content)]
    engine.api("POST", "/images/load", tar(*parts, file("manifest.json", json.dumps(manifest))))
