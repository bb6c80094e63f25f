"""A script to try `arenite run` with: it does some work, then looks around its sandbox."""

import os
import socket

primes = [n for n in range(2, 10_000) if all(n % d for d in range(2, int(n**0.5) + 1))]
print(f"{len(primes)} primes below 10,000")
print(f"host {socket.gethostname()}, folder {os.getcwd()}, files {os.listdir()}")
