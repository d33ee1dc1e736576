"""A script that holds the descriptors of a kept cluster between two runs. The cluster's processes end when they close.

usage: keeper.py TIMEOUT LISTENER LOCK DESCRIPTOR...

It passes each DESCRIPTOR to the first client of the Unix socket LISTENER, and exits. LOCK keeps other runs from
deleting its working directory, which it deletes itself if no client connects in TIMEOUT seconds.
"""

import os
import shutil
import socket
import sys


def _serve_one_client(timeout: float, listener: socket.socket, lock: int, descriptors: list[int]) -> None:
    listener.settimeout(timeout)
    try:
        client, _ = listener.accept()
    except TimeoutError:
        shutil.rmtree(os.getcwd(), ignore_errors=True)
        return
    os.close(lock)  # The client has its own lock, and may delete the directory at once.
    socket.send_fds(client, [b"."], descriptors)


if __name__ == "__main__":
    listener_descriptor, lock_descriptor, *kept_descriptors = map(int, sys.argv[2:])
    _serve_one_client(float(sys.argv[1]), socket.socket(fileno=listener_descriptor), lock_descriptor, kept_descriptors)
