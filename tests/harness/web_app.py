"""A web app for the tests of ports. This file is copied into a sandbox and run there.

It echoes a request's head as JSON, with status 418. /gzip is encoded, and /wait holds its second half
back until the file `go` exists. A WebSocket is sent the head and then each of its own short frames.
The other routes are the `serve_` methods.
"""

import base64
import gzip
import hashlib
import http.server
import json
import sys
import time
from pathlib import Path
from urllib.parse import unquote

GO = Path("go")

# The last script keeps the page loading until the WebSocket has answered.
PAGE = b'<p id="result"></p><script src="/app.js"></script><script async src="/held.js"></script>'
SCRIPT = b"""
const finish = text => { result.textContent ||= text; fetch("/go"); };
const socket = new WebSocket(`ws://${location.host}/socket`);
socket.onopen = () => socket.send("echoed");
socket.onmessage = event => event.data == "echoed" && finish(`echoed at ${location.href}`);
socket.onclose = () => finish("closed");
"""


def wait_for_go():
    while not GO.exists():
        time.sleep(0.02)


class App(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        route, _, query = self.path[1:].partition("?")
        if special := getattr(self, f"serve_{route.replace('.', '_')}", None):
            return special(unquote(query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # In `self.path`, leading slashes have been merged.
        path = self.requestline.split()[1]
        head = {"method": self.command, "path": path, "headers": dict(self.headers), "size": len(body)}
        text = json.dumps(head).encode()
        if self.headers.get("Upgrade"):
            return self.websocket(text)
        text = gzip.compress(text) if self.path == "/gzip" else text
        encoding = ("Content-Encoding", "gzip" if self.path == "/gzip" else "identity")
        self.begin(418, ("Content-Length", len(text)), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), encoding)
        self.wfile.write(text[:1])
        if self.path == "/wait":
            wait_for_go()
        self.wfile.write(text[1:])

    do_GET = do_POST = do_PUT = do_DELETE = do_OPTIONS = answer

    def begin(self, status, *headers):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def send(self, kind, content):
        self.begin(200, ("Content-Type", kind), ("Content-Length", len(content)))
        self.wfile.write(content)

    def serve_redirect(self, location):
        self.begin(302, ("Location", location), ("Content-Length", 0))

    def serve_duplex(self, _):
        """Sends each chunk of the request back as it comes."""
        self.begin(200, ("Transfer-Encoding", "chunked"))
        while line := self.rfile.readline():
            size = int(line, 16)
            self.wfile.write(line + self.rfile.read(size + 2))
            if not size:
                return

    def serve_page(self, _):
        self.send("text/html", PAGE)

    def serve_app_js(self, _):
        self.send("text/javascript", SCRIPT)

    def serve_held_js(self, _):
        wait_for_go()
        self.send("text/javascript", b"")

    def serve_go(self, _):
        GO.touch()
        self.send("text/plain", b"")

    def websocket(self, text):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        proof = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.begin(101, ("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Accept", proof))
        self.wfile.write(bytes([0x81, 126]) + len(text).to_bytes(2, "big") + text)
        self.close_connection = True
        while head := self.rfile.read(6):
            data = bytes(byte ^ head[2 + i % 4] for i, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(data)]) + data)
            if head[0] == 0x88:
                return


class Listener(http.server.ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    Listener(("127.0.0.1", int(sys.argv[1])), App).serve_forever()
