"""Runs in a sandbox. Each line of input calls one of these functions, and each line of output is its
result, or the name of its error."""

import collections
import errno
import hashlib
import json
import resource
import socket
import struct
import sys
import threading
import time

ECHO_PORT = 7
# Nothing takes nearly as long; this only turns a hang into an answer.
PATIENCE = 20

held = {}


def dial(host, port=ECHO_PORT, timeout=PATIENCE):
    return socket.create_connection((host, port), timeout)


def connect(host, port=ECHO_PORT, timeout=PATIENCE):
    dial(host, port, timeout).close()


def echo(host, port=ECHO_PORT):
    with dial(host, port) as connection:
        connection.sendall(b"ok")
        return connection.recv(2, socket.MSG_WAITALL).decode()


def resolve(name):
    return sorted({found[4][0] for found in socket.getaddrinfo(name, None)})


def hold(name, host, port=ECHO_PORT):
    held[name] = dial(host, port)
    held[name].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def ends(name):
    return [held[name].getsockname()[0], *held[name].getpeername()]


def send(name, text):
    held[name].sendall(text.encode("latin-1"))


def receive(name):
    return held[name].recv(65536).decode("latin-1")


def ping(name):
    send(name, "ok")
    return receive(name)


def finish_sending(name):
    held[name].shutdown(socket.SHUT_WR)


def abort(name):
    held[name].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("2i", 1, 0))
    held.pop(name).close()


def close_all():
    while held:
        held.popitem()[1].close()


def digest_of_rest(name):
    digest = hashlib.sha256()
    while piece := held[name].recv(1 << 20):
        digest.update(piece)
    return digest.hexdigest()


def send_noise(name, mebibytes):
    """Returns the digest of what was sent."""
    noise, digest = hashlib.shake_128().digest(1 << 20), hashlib.sha256()
    for number in range(mebibytes):
        piece = bytes([number % 256]) + noise[1:]
        held[name].sendall(piece)
        digest.update(piece)
    finish_sending(name)
    return digest.hexdigest()


def echo_noise(host, connections, mebibytes):
    """Sends and receives on all of them at once, and counts those that brought back what was sent."""
    from concurrent.futures import ThreadPoolExecutor

    for name in range(connections):
        hold(name, host)
    with ThreadPoolExecutor(2 * connections) as pool:
        sent = [pool.submit(send_noise, name, mebibytes) for name in range(connections)]
        back = [pool.submit(digest_of_rest, name) for name in range(connections)]
    return sum(one.result() == other.result() for one, other in zip(sent, back, strict=True))


def hold_many(count, host, port):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return collections.Counter(attempt(hold, len(held), host, port) for _ in range(count))


def echo_often(count, host):
    return collections.Counter(attempt(echo, host) for _ in range(count))


def send_in_pieces(host, port, pieces):
    """Returns the first of the answer."""
    hold("pieces", host, port)
    for piece in pieces:
        send("pieces", piece)
        # Only so that they are likely to travel apart.
        time.sleep(0.02)
    return receive("pieces")


def handshake(host, name):
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.wrap_socket(dial(host, 443), server_hostname=name).close()


def datagram(host, port, text):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.settimeout(PATIENCE)
        sender.connect((host, port))
        sender.send(text.encode("latin-1"))
        return sender.recv(65536).decode("latin-1")


def post_datagram(host, port, text):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.sendto(text.encode("latin-1"), (host, port))


def framed(host, port, text):
    with dial(host, port) as connection, connection.makefile("rb") as stream:
        connection.sendall(len(text).to_bytes(2, "big") + text.encode("latin-1"))
        return stream.read(int.from_bytes(stream.read(2), "big")).decode("latin-1")


def listen(host, port):
    """Tells each caller `inside`, and then echoes."""
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)

    def serve():
        while True:
            with listener.accept()[0] as connection:
                connection.sendall(b"inside")
                while piece := connection.recv(65536):
                    connection.sendall(piece)

    threading.Thread(target=serve, daemon=True).start()


def attempt(function, *args):
    try:
        result = function(*args)
    except socket.gaierror as error:
        return next(
            name for name in dir(socket) if name[:4] == "EAI_" and getattr(socket, name) == error.errno
        )
    except TimeoutError:
        return "ETIMEDOUT"
    except OSError as error:
        own = type(error).__module__ != "builtins"
        return type(error).__name__ if own else errno.errorcode[error.errno]
    return "ok" if result is None else result


if __name__ == "__main__":
    for line in sys.stdin:
        function, *args = json.loads(line)
        print(json.dumps(attempt(globals()[function], *args)), flush=True)
