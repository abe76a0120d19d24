"""A child process that a test plays itself: its stdio is joined to a loopback port."""

import json
import os
import socket
import sys
import threading

link = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
about = {"pid": os.getpid(), "env": dict(os.environ), "cwd": os.getcwd(), "argv": sys.argv[2:]}  # noqa: PTH109
link.sendall(json.dumps(about).encode() + b"\n")


def inwards():
    while chunk := os.read(0, 65536):
        link.sendall(chunk)
    os._exit(0)


threading.Thread(target=inwards, daemon=True).start()
while chunk := link.recv(65536):
    sys.stdout.buffer.write(chunk)
    sys.stdout.buffer.flush()
print("last words", file=sys.stderr, flush=True)
os._exit(3)
