"""Where the fault webhook listens when the API server is in a container or on another machine."""

import errno
import ipaddress
import socket

from pytest_yunikorn.cluster.backend import WebhookEndpoint
from pytest_yunikorn.errors import ClusterError
from pytest_yunikorn.programs.container_engine import EngineMode

WEBHOOK_HOST_ADVICE = "Give the address at which the API server reaches this machine with --yunikorn-webhook-host."
# A documentation address (RFC 5737). It only selects the default route, and nothing is sent to it.
DEFAULT_ROUTE_ADDRESS = "192.0.2.1"


def open_routed_endpoint(api_server_host: str, webhook_host: str) -> WebhookEndpoint:
    """Listen on `webhook_host` if it is an IP address, else on this machine's address toward `api_server_host`."""
    try:
        address = webhook_host
        if not webhook_host.replace(".", "").isdecimal():
            address = find_source_address(api_server_host)
        return _listen(address, webhook_host or address, "0.0.0.0/0")
    except OSError as error:
        raise _build_listen_error(error) from None


def open_container_endpoint(mode: EngineMode, subnet: ipaddress.IPv4Network, gateway: str) -> WebhookEndpoint:
    """Listen where containers in `subnet` reach this machine, and accept no other machine's requests."""
    try:
        if mode in (EngineMode.ROOTLESS_DOCKER, EngineMode.ROOTLESS_PODMAN):
            # The gateway is in the engine's network namespace, and the host's loopback is blocked. A process on the
            # host relays the connections, so they come from the host's own address.
            address = find_source_address(DEFAULT_ROUTE_ADDRESS)
            host = "host.containers.internal" if mode is EngineMode.ROOTLESS_PODMAN else address
            return _listen(address, host, f"{address}/32")
        if mode is EngineMode.NATIVE:
            try:
                return _listen(gateway, gateway, str(subnet))
            except OSError as error:
                if error.errno != errno.EADDRNOTAVAIL:
                    raise
        # The gateway is in a virtual machine, which forwards this name to the host's loopback.
        return _listen("127.0.0.1", "host.docker.internal", "127.0.0.0/8")
    except OSError as error:
        raise _build_listen_error(error) from None


def find_source_address(destination: str) -> str:
    """Return this machine's address on the route to `destination`. Connecting a UDP socket sends no packet."""
    with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
        udp_socket.connect((destination, 443))
        return str(udp_socket.getsockname()[0])


def _listen(address: str, host: str, callers: str) -> WebhookEndpoint:
    return WebhookEndpoint(socket.create_server((address, 0)), host, ipaddress.IPv4Network(callers))


def _build_listen_error(error: OSError) -> ClusterError:
    return ClusterError(f"The fault webhook cannot listen: {error}. {WEBHOOK_HOST_ADVICE}")
