"""A small internet: the machine, where arenite runs, wired to a world of test hosts.

The machine has a route to each address of the world and to nothing else, so no packet can leave the two.
"""

import contextlib
import enum
import functools
import hashlib
import random
import selectors
import socket
import struct
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .basics import public_folder, wait_for
from .dns import NameServer, Type
from .namespace import Namespace
from .web import Site

# Arenite counts these two ranges for documentation as public.
WEB, NEIGHBOUR, OTHER = "203.0.113.9", "203.0.113.10", "198.51.100.7"
PRIVATE, SHARED, LINK_LOCAL = "10.7.0.9", "100.64.7.9", "169.254.7.9"
NOT_PUBLIC = [PRIVATE, "172.16.7.9", "192.168.7.9", SHARED, LINK_LOCAL]
NAME_SERVER = "10.7.0.53"
# The world holds this one, but the machine has no route to it.
UNROUTED = "198.51.100.200"
MACHINE = "203.0.113.1"

ADDRESSES = {
    "example.com": WEB,
    "www.example.com": WEB,
    "deep.down.example.com": WEB,
    "files.example.com": NEIGHBOUR,
    "notexample.com": OTHER,
    "example.org": OTHER,
    # Two strangers behind one address, as on a content network.
    "tenant.example.org": WEB,
    "intranet.example.com": PRIVATE,
}
ETC_FILES = {
    "hosts": f"127.0.0.1 localhost\n{OTHER} listed.example.net listed\n{PRIVATE} printer.example.net\n",
    "resolv.conf": f"nameserver {NAME_SERVER}\n",
}
GREETING = "220 ready\r\n"


class Port(enum.IntEnum):
    ECHO = 7
    GREETS_THEN_ECHOES = 25
    HTTP = 80
    HTTPS = 443
    DIGESTS_AT_THE_END = 7001
    RESETS = 7002
    GREETS_THEN_ONLY_LISTENS = 7003
    SENDS_BULK = 7004
    CLOSED = 7009


@functools.cache
def bulk() -> bytes:
    """Far more than every buffer on the way holds."""
    return random.Random(0).randbytes(48 << 20)


@dataclass
class Visit:
    """A connection or a datagram that reached a test host."""

    address: str
    port: int
    # Of a web request, only the first piece.
    received: bytearray = field(default_factory=bytearray)
    ending: str | None = None

    def wait_for_ending(self) -> str:
        return wait_for(lambda: self.ending, "the connection to end at the test host", 20)


class Internet:
    def __init__(self) -> None:
        self.machine, self.world = Namespace(), Namespace()
        self._folder = Path(tempfile.mkdtemp(prefix="internet-", dir=public_folder()))
        self._folder.chmod(0o755)
        self.site, self.dns = Site(self._folder, list(ADDRESSES), "files.example.com"), NameServer()
        self._visits: list[Visit] = []
        self._selector, self._lock, self._open = selectors.DefaultSelector(), threading.Lock(), True
        self._wire()
        self._listen()
        self.reset()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def __enter__(self) -> "Internet":
        return self

    def __exit__(self, *_: object) -> None:
        self._open = False
        self._thread.join()
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()
        for held in (self._selector, self.machine, self.world):
            held.close()

    def _wire(self) -> None:
        routed = [WEB, NEIGHBOUR, OTHER, NAME_SERVER, *NOT_PUBLIC]
        self.machine.ip(f"link add name wire type veth peer name wire netns {self.world.path}")
        for side, own, far in [
            (self.machine, [MACHINE], routed),
            (self.world, [*routed, UNROUTED], [MACHINE]),
        ]:
            side.ip(
                # An IPv6 address would change state by itself, while a test compares the set-up.
                "link set wire addrgenmode none",
                "link set wire up",
                *(f"address add {address}/32 dev wire" for address in own),
                *(f"route add {address}/32 dev wire" for address in far),
            )
        wait_for(lambda: "state UP" in self.machine.ip("link show wire"), "the wire to come up")
        self.machine.mounts = [f"mount --bind {self._folder / name} /etc/{name}" for name in ETC_FILES]

    def _listen(self) -> None:
        def register(listener: socket.socket, take: Callable[[socket.socket], None]) -> None:
            self._selector.register(listener, selectors.EVENT_READ, take)

        def datagrams(address: str, port: int) -> socket.socket:
            made = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            made.bind((address, port))
            return made

        with self.world.entered():
            for port in set(Port) - {Port.CLOSED}:
                register(socket.create_server(("0.0.0.0", port), backlog=1024), self._accept)
            register(socket.create_server((NAME_SERVER, 53)), self._accept_questions)
            register(datagrams(NAME_SERVER, 53), self._answer_datagram)
            register(datagrams(WEB, Port.ECHO), self._echo_datagram)
            register(datagrams(WEB, 53), self._echo_datagram)
        with self.machine.entered():
            register(socket.create_server(("0.0.0.0", Port.ECHO)), self._accept)

    def write_etc(self, name: str, text: str) -> None:
        """Changes the machine's `hosts` or `resolv.conf`, also for programs that are running."""
        (self._folder / name).write_text(text)
        (self._folder / name).chmod(0o644)

    def reset(self) -> None:
        for name, text in ETC_FILES.items():
            self.write_etc(name, text)
        self.dns.zone = {name: [(Type.A, address)] for name, address in ADDRESSES.items()}
        self.site.login = None
        self.forget()

    def forget(self) -> None:
        self._take_arrivals()
        self._visits.clear()
        self.dns.asked.clear()

    def visits(self) -> list[Visit]:
        """All that has arrived by now, but for questions to the name server."""
        self._take_arrivals()
        return list(self._visits)

    def visited(self) -> set[str]:
        return {visit.address for visit in self.visits()}

    def questions(self) -> set[str]:
        self._take_arrivals()
        return set(self.dns.asked)

    @contextlib.contextmanager
    def idle_listener(self, backlog: int) -> Iterator[socket.socket]:
        """At `WEB`. The kernel completes connections until the backlog is full, and then ignores them."""
        with self.world.entered():
            listener = socket.create_server((WEB, 0), backlog=backlog)
        with listener:
            yield listener

    def _serve(self) -> None:
        while self._open:
            self._selector.select(0.1)
            self._take_arrivals()

    def _take_arrivals(self) -> None:
        with self._lock:
            while ready := self._selector.select(0):
                for key, _ in ready:
                    key.data(key.fileobj)

    def _answer_datagram(self, listener: socket.socket) -> None:
        asked, sender = listener.recvfrom(65536)
        listener.sendto(self.dns.answer(asked, over_tcp=False), sender)

    def _echo_datagram(self, listener: socket.socket) -> None:
        data, sender = listener.recvfrom(65536)
        self._visits.append(Visit(*listener.getsockname(), bytearray(data)))
        listener.sendto(data, sender)

    def _accept_questions(self, listener: socket.socket) -> None:
        def answer(connection: socket.socket) -> None:
            with contextlib.suppress(OSError), connection, connection.makefile("rb") as stream:
                while length := stream.read(2):
                    reply = self.dns.answer(stream.read(int.from_bytes(length, "big")), over_tcp=True)
                    connection.sendall(len(reply).to_bytes(2, "big") + reply)

        threading.Thread(target=answer, args=[listener.accept()[0]], daemon=True).start()

    def _accept(self, listener: socket.socket) -> None:
        def attend() -> None:
            try:
                with connection:
                    self._converse(connection, visit)
                visit.ending = "end"
            except OSError:
                visit.ending = "reset"

        connection, _ = listener.accept()
        self._visits.append(visit := Visit(*connection.getsockname()))
        threading.Thread(target=attend, daemon=True).start()

    def _converse(self, connection: socket.socket, visit: Visit) -> None:
        def pieces() -> Iterator[bytes]:
            while piece := connection.recv(1 << 20):
                visit.received += piece
                yield piece

        if visit.port in (Port.GREETS_THEN_ECHOES, Port.GREETS_THEN_ONLY_LISTENS):
            connection.sendall(GREETING.encode())
        match visit.port:
            case Port.ECHO | Port.GREETS_THEN_ECHOES:
                for piece in pieces():
                    connection.sendall(piece)
            case Port.HTTP | Port.HTTPS:
                visit.received += connection.recv(65536, socket.MSG_PEEK)
                (self.site.serve if visit.port == Port.HTTP else self.site.serve_tls)(connection)
            case Port.DIGESTS_AT_THE_END:
                connection.sendall(hashlib.sha256(b"".join(pieces())).hexdigest().encode())
            case Port.RESETS:
                next(pieces(), None)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("2i", 1, 0))
            case Port.GREETS_THEN_ONLY_LISTENS:
                connection.shutdown(socket.SHUT_WR)
                list(pieces())
            case Port.SENDS_BULK:
                connection.sendall(bulk())
