"""Real proxies in the test internet. Only they can reach `UNROUTED`, and they have names of their own."""

import contextlib
import re
import socket
import subprocess
import tempfile
from pathlib import Path

from .basics import need, wait_for
from .internet import ADDRESSES, NEIGHBOUR, PRIVATE, UNROUTED, Internet

# The site's certificate has this name.
NAME, ADDRESS = "files.example.com", NEIGHBOUR
HTTP, HTTP_WITH_LOGIN, HTTP_FOR_443, SOCKS, SOCKS_WITH_LOGIN, HTTP_OVER_TLS, SOCKS_OVER_TLS = range(
    3121, 3128
)
USER, PASSWORD = "me", "pass_word"
# The machine's name server does not know the first. It gives a public address for the second.
UNKNOWN_TO_THE_MACHINE, TWO_FACED = "far.example.net", "notexample.com"


class Proxies(contextlib.ExitStack):
    def __init__(self, internet: Internet):
        super().__init__()
        self._internet, self._folder = internet, Path(self.enter_context(tempfile.TemporaryDirectory()))
        names = {**ADDRESSES, UNKNOWN_TO_THE_MACHINE: UNROUTED, TWO_FACED: PRIVATE}
        (self._folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in names.items()))
        self._log = self._folder / "log"
        settings = {
            HTTP: "",
            HTTP_WITH_LOGIN: f"BasicAuth {USER} {PASSWORD}",
            HTTP_FOR_443: "ConnectPort 443",
        }
        for port, setting in settings.items():
            (self._folder / str(port)).write_text(
                f"Port {port}\nListen {ADDRESS}\nLogLevel Connect\n{setting}\n"
            )
            self._start(port, need("tinyproxy"), "-d", "-c", str(port))
        for port, login in [(SOCKS, []), (SOCKS_WITH_LOGIN, ["-u", USER, "-P", PASSWORD])]:
            self._start(port, need("microsocks"), "-i", ADDRESS, "-p", str(port), *login)
        site = internet.site.folder
        for port, plain in [(HTTP_OVER_TLS, HTTP), (SOCKS_OVER_TLS, SOCKS_WITH_LOGIN)]:
            secured = f"OPENSSL-LISTEN:{port},fork,verify=0,cert={site}/site.pem,key={site}/site.key"
            self._start(port, need("socat"), "-t", "20", secured, f"TCP:{ADDRESS}:{plain}")

    def _start(self, port: int, *words: str) -> None:
        def listens() -> bool:
            assert process.poll() is None, self._log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex((ADDRESS, port)) == 0

        script = 'mount --bind hosts /etc/hosts; mount --bind /dev/null /etc/resolv.conf; exec "$@"'
        wrapper = [need("unshare"), "--mount", "--propagation=private", "sh", "-ec", script, "sh"]
        with self._internet.world.entered(), self._log.open("a") as log:
            process = subprocess.Popen([*wrapper, *words], cwd=self._folder, stdout=log, stderr=log)
            self.enter_context(process)
            self.callback(process.kill)
            wait_for(listens, f"{words[0]} to listen")

    def forget(self) -> None:
        self._log.write_text("")

    def asked_by_http(self) -> list[str]:
        """The method and the target of each request."""
        return re.findall(r"Request \(file descriptor \d+\): (\S+ \S+)", self._log.read_text())
