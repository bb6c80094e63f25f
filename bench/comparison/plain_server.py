"""A plain HTTP server of the working folder, which prints its port. It copies in blocks of up to 1 MiB.
Like Arenite, it does not sync an upload. `POST /FILE` streams the output of `cat FILE`, not encoded."""

import os
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

BLOCK = 1 << 20


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    @property
    def file(self) -> Path:
        return Path(Path(self.path).name)

    def begin(self, header: str, value: object) -> None:
        self.send_response_only(200)
        self.send_header(header, str(value))
        self.end_headers()

    def do_GET(self) -> None:
        self.begin("Content-Length", self.file.stat().st_size)
        with self.file.open("rb", 0) as file:
            while block := file.read(BLOCK):
                self.wfile.write(block)

    def do_PUT(self) -> None:
        left = int(self.headers["Content-Length"])
        with self.file.open("wb") as file:
            while left and (block := self.rfile.read(min(left, BLOCK))):
                left -= file.write(block)
        self.begin("Content-Length", 0)

    def do_POST(self) -> None:
        self.begin("Transfer-Encoding", "chunked")
        with subprocess.Popen(["/bin/cat", "--", self.file], stdout=subprocess.PIPE) as cat:
            assert cat.stdout
            while block := os.read(cat.stdout.fileno(), BLOCK):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(block), block))
        self.wfile.write(b"0\r\n\r\n")


def main() -> None:
    # It has no token, so it serves one connection and then ends.
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        print(server.server_port, flush=True)
        server.handle_request()


if __name__ == "__main__":
    main()
