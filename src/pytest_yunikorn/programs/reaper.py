"""A script that kills its process group when its parent exits, even by SIGKILL.

Its standard input is a Unix socket to the parent. In a network namespace it also gives the parent access to that
namespace: it creates sockets there, and forwards connections into it.
"""

import contextlib
import fcntl
import os
import signal
import socket
import struct
import threading

# From linux/sockios.h and linux/if.h.
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def _copy_stream(source: socket.socket, destination: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            destination.sendall(data)
    with contextlib.suppress(OSError):
        destination.shutdown(socket.SHUT_WR)


def _forward_connection(client: socket.socket, port: int) -> None:
    with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as server:
        for connection in (client, server):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        request_thread = threading.Thread(target=_copy_stream, args=(client, server))
        request_thread.start()
        _copy_stream(server, client)
        request_thread.join()


def _forward_port(listener: socket.socket, port: int) -> None:
    while True:
        client, _ = listener.accept()
        threading.Thread(target=_forward_connection, args=(client, port)).start()


def _serve_requests(parent: socket.socket) -> None:
    """A request is "loopback", "socket", or a port number with a listener's descriptor. Return at EOF."""
    while True:
        request, descriptors, _, _ = socket.recv_fds(parent, 16, 1)
        if not request:
            return
        if descriptors:
            listener = socket.socket(fileno=descriptors[0])
            threading.Thread(target=_forward_port, args=(listener, int(request))).start()
        with socket.socket() as new_socket:
            if request == b"loopback":
                fcntl.ioctl(new_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            socket.send_fds(parent, [b"."], [new_socket.fileno()])


if __name__ == "__main__":
    try:
        _serve_requests(socket.socket(fileno=0))
    finally:
        os.killpg(0, signal.SIGKILL)
