"""Images made on the spot: tar entries, layers, OCI layouts, and the `image` commands."""

import fcntl
import functools
import gzip
import hashlib
import io
import json
import os
import platform
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .basics import IS_ROOT, need, public_folder, wait_for
from .host import Host, Word

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
MTIME = 1_600_000_000

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"

PASSWD = "root:x:0:0::/root:/bin/sh\napp:x:1234:2345::/home/app:/bin/sh\n"
GROUP = "root:x:0:\napp:x:2345:\nstaff:x:50:app\n"

Entry = tuple[tarfile.TarInfo, bytes]


def entry(name: str, kind: bytes, content: bytes = b"", **fields: Any) -> Entry:
    """`fields` are those of `tarfile.TarInfo`."""
    info = tarfile.TarInfo(name)
    for key, value in {"type": kind, "size": len(content), "mtime": MTIME, **fields}.items():
        setattr(info, key, value)
    return info, content


def file(name: str, content: str | bytes = b"", **fields: Any) -> Entry:
    return entry(name, tarfile.REGTYPE, content.encode() if isinstance(content, str) else content, **fields)


def folder(name: str, mode: int = 0o755, **fields: Any) -> Entry:
    return entry(name, tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name: str, target: str | Path, **fields: Any) -> Entry:
    return entry(name, tarfile.SYMTYPE, linkname=str(target), mode=0o777, **fields)


def hard_link(name: str, target: str | Path, **fields: Any) -> Entry:
    return entry(name, tarfile.LNKTYPE, linkname=str(target), **fields)


def tar(*entries: Entry, format: int = tarfile.PAX_FORMAT) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=format) as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content) if content else None)
    return packed.getvalue()


@functools.cache
def busybox_entries() -> tuple[Entry, ...]:
    """A shell and its tools in /bin. Beside root there is the user `app`, 1234:2345, also in `staff`."""
    program = need("busybox", "busybox-static")
    tools = set(subprocess.check_output([program, "--list"], text=True).split()) - {"busybox"}
    return (
        folder("bin"),
        file("bin/busybox", Path(program).read_bytes(), mode=0o755),
        *(symlink(f"bin/{tool}", "busybox") for tool in sorted(tools)),
        folder("etc"),
        file("etc/passwd", PASSWD),
        file("etc/group", GROUP),
        folder("root", 0o700),
        folder("home"),
        folder("home/app", uid=1234, gid=2345),
        folder("tmp", 0o1777),
    )


def busybox_tar(*extra: Entry) -> bytes:
    """A root file system of 2 MB, for `image import`."""
    return tar(*busybox_entries(), *extra)


def digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def compress(content: bytes, method: str) -> bytes:
    """`method` is gzip, zstd or plain."""
    if method == "zstd":
        return subprocess.check_output([need("zstd"), "-1", "-q"], input=content)
    return gzip.compress(content, 1, mtime=0) if method == "gzip" else content


@dataclass(frozen=True)
class Blob:
    media_type: str
    content: bytes = field(repr=False)

    @staticmethod
    def of_json(media_type: str, value: Any) -> "Blob":
        return Blob(media_type, json.dumps(value).encode())

    @functools.cached_property
    def digest(self) -> str:
        return digest(self.content)

    def descriptor(self, **more: Any) -> dict[str, Any]:
        return {"mediaType": self.media_type, "digest": self.digest, "size": len(self.content), **more}


@dataclass(frozen=True)
class Layer:
    blob: Blob
    diff_id: str

    @staticmethod
    def of(archive: bytes, method: str = "gzip") -> "Layer":
        media_type = LAYER if method == "plain" else f"{LAYER}+{method}"
        return Layer(Blob(media_type, compress(archive, method)), digest(archive))


def layer(*entries: Entry) -> Layer:
    return Layer.of(tar(*entries))


@functools.cache
def busybox_layer() -> Layer:
    return Layer.of(busybox_tar())


class Image:
    """`settings` are those of an OCI configuration, such as `Env` and `User`."""

    def __init__(self, *layers: Layer, architecture: str = ARCHITECTURE, **settings: Any):
        self.layers, self.platform = layers, {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]}
        self.config = Blob.of_json(CONFIG, {**self.platform, "config": settings, "rootfs": rootfs})
        self.blobs = [self.config, *(layer.blob for layer in layers)]
        self.describe(self.config.descriptor(), [layer.blob.descriptor() for layer in layers])

    def describe(self, config: Mapping[str, Any], layers: Iterable[Mapping[str, Any]]) -> None:
        """Writes the manifest, which may thus be made to disagree with the blobs."""
        parts = {"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": list(layers)}
        self.manifest = Blob.of_json(MANIFEST, parts)

    def layout(self) -> dict[str, bytes]:
        """The files of an OCI layout, in which the image has the tag `latest`."""
        tagged = self.manifest.descriptor(annotations={"org.opencontainers.image.ref.name": "latest"})
        return {
            "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
            "index.json": json.dumps({"schemaVersion": 2, "manifests": [tagged]}).encode(),
            **{
                f"blobs/{blob.digest.replace(':', '/')}": blob.content
                for blob in [self.manifest, *self.blobs]
            },
        }

    def archive(self) -> bytes:
        return tar(*(file(name, content) for name, content in self.layout().items()))


def busybox(*layers: Layer, **settings: Any) -> Image:
    return Image(busybox_layer(), *layers, **settings)


def umoci_layout(root_tar: Path, *config: str) -> str:
    """An OCI layout that umoci made, as `FOLDER:TAG`. `config` is options of `umoci config`."""
    layout = Path(tempfile.mkdtemp(dir=public_folder())) / "layout"
    image = f"{layout}:latest"
    for words in (
        ["init", "--layout", layout],
        ["new", "--image", image],
        ["raw", "add-layer", "--image", image, root_tar],
        ["config", "--image", image, *config],
    ):
        subprocess.run([need("umoci"), *words], check=True)
    subprocess.run(["chmod", "-R", "a+rX", layout.parent], check=True)
    return image


def skopeo_copy(*words: Word) -> None:
    subprocess.run([need("skopeo"), "--insecure-policy", "copy", "--quiet", *words], check=True)


def debian_tar() -> Path:
    """The essential packages of this machine's Debian, from its own apt sources. That takes a
    minute, so the file is kept between runs, and the first worker makes it for all."""
    release = platform.freedesktop_os_release()
    need(release["ID"] == "debian", "Debian, to make an image from its apt sources")
    cache = Path(f"/var/tmp/arenite-test-cache-{os.geteuid()}")
    cache.mkdir(exist_ok=True)
    assert cache.lstat().st_uid == os.geteuid(), f"{cache} is someone else's"
    cache.chmod(0o755)
    made = cache / f"debian-{release['VERSION_CODENAME']}.tar"
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not made.exists():
            need(IS_ROOT, "root, to make a Debian image")
            apt, partial = Path("/etc/apt"), cache / "partial.tar"
            sources = [*apt.glob("sources.list"), *apt.glob("sources.list.d/debian.sources")]
            unused = "usr/share/doc/* usr/share/locale usr/share/man usr/lib/*/gconv"
            unused += " usr/share/perl usr/lib/*/perl usr/lib/*/libperl*"
            options = ["--quiet", "--variant=essential", "--include=passwd"]
            options += [f'--customize-hook=cd "$1" && rm -rf {unused}']
            options += [
                f"--aptopt={path}" for path in apt.glob("apt.conf.d/*") if "Acquire" in path.read_text()
            ]
            program = [need("unshare"), "--mount", "--propagation=private", need("mmdebstrap")]
            words = [*program, *options, release["VERSION_CODENAME"], partial, *sources]
            subprocess.run(words, stdin=subprocess.DEVNULL, check=True, timeout=900)
            partial.chmod(0o644)
            partial.rename(made)
    return made


def succeed(host: Host, *args: Word, **options: Any) -> subprocess.CompletedProcess:
    done = host.call(args, **options)
    assert done.returncode == 0, f"exit code {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def store(host: Host, name: str, image: Image | bytes | None = None) -> str:
    """Imports an image or any archive, by default busybox, and returns the name."""
    content = image.archive() if isinstance(image, Image) else image or busybox_tar()
    succeed(host, "image", "import", host.file("image.tar", content), name)
    return name


def refusal(host: Host, *args: Word, **options: Any) -> str:
    """The line with which a command fails. Progress may come before it."""
    done = host.call(args, **options)
    assert (done.returncode, done.stdout) == (125, ""), f"{done.returncode}\n{done.stdout}\n{done.stderr}"
    last = done.stderr.splitlines()[-1]
    assert last.startswith("arenite: ") and "panicked" not in done.stderr, done.stderr
    return last


def listing(host: Host, **options: Any) -> dict[str, dict[str, Any]]:
    """The stored images by name, and so without `host`."""
    first, *stored = json.loads(succeed(host, "image", "ls", "--json", **options).stdout)
    assert first["name"] == "host"
    return {image["name"]: image for image in stored}


def layers(host: Host) -> set[Path]:
    return set(host.data_dir.glob("images/layers/*"))


def layer_count(host: Host) -> int:
    """Without the two of Arenite's own, between which every image's lie."""
    return len(layers(host)) - 2


def staging(host: Host) -> set[Path]:
    return set(host.data_dir.glob("images/staging/*"))


def assert_nothing_stored(host: Host) -> None:
    assert layers(host) == set()
    # A server's collector has a folder there during each round.
    wait_for(lambda: staging(host) == set(), "the staging folders to go")
    assert listing(host) == {}


def shell(host: Host, image: str, script: str, *options: Word) -> str:
    """The stdout of a script that must succeed in the image."""
    return host.output("--image", image, *options, "--", "sh", "-ec", script)


def build(host: Host, context: Path, *options: Word, name: str = "built") -> str:
    """The stderr of a build that must succeed."""
    return succeed(host, "image", "build", "-t", name, *options, context).stderr


def state_of(tree: Path) -> dict[Path, tuple[int, ...]]:
    """Differs after any change to the files, their owners, modes or links."""
    found = {path: path.lstat() for path in [tree, *tree.rglob("*")]}
    return {path: (s.st_ino, s.st_mode, s.st_nlink, s.st_size, s.st_ctime_ns) for path, s in found.items()}
