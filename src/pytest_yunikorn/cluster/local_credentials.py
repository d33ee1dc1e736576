"""The certificates and tokens of a local cluster."""

import base64
import secrets
from pathlib import Path

import msgspec
import yaml

from pytest_yunikorn.cluster.backend import SCHEDULER_USER
from pytest_yunikorn.programs.yunikorn import ADMISSION, SCHEDULER

API_PORT = 6443
INTERNAL_API_URL = f"https://127.0.0.1:{API_PORT}"
# The user name and group of each client of the API server.
IDENTITIES = {
    "admin": ("kubernetes-admin", "system:masters"),
    "kwok": ("kwok", "system:masters"),
    "kube-controller-manager": ("system:kube-controller-manager", "system:controllers"),
    "kube-scheduler": ("system:kube-scheduler", "system:schedulers"),
    SCHEDULER: (SCHEDULER_USER, "system:serviceaccounts"),
    ADMISSION: (f"system:serviceaccount:yunikorn:{ADMISSION}", "system:serviceaccounts"),
}


class Credentials(msgspec.Struct):
    """The authority that has signed the servers' certificate, and the bearer token of each of `IDENTITIES`."""

    ca_certificate: bytes
    tokens: dict[str, str]

    def write_kubeconfig(self, directory: Path, client: str, server_url: str = INTERNAL_API_URL) -> Path:
        """Write the kubeconfig of `client` to `directory`, and return its path."""
        cluster = {"server": server_url, "certificate-authority-data": base64.b64encode(self.ca_certificate).decode()}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": client}}],
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": client, "user": {"token": self.tokens[client]}}],
        }
        path = directory / f"{client}.kubeconfig"
        path.write_text(yaml.safe_dump(content))
        return path


def create_credentials(directory: Path) -> Credentials:
    """Generate credentials, and write the servers' files server.pem, accounts.key and tokens.csv to `directory`."""
    import trustme  # It is slow to import, and a kept cluster has its credentials.

    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
    trustme.CA().private_key_pem.write_to_path(directory / "accounts.key")
    tokens = {client: secrets.token_hex(16) for client in IDENTITIES}
    with (directory / "tokens.csv").open("w") as token_file:
        for client, (user, group) in IDENTITIES.items():
            token_file.write(f"{tokens[client]},{user},{client},{group}\n")
    return Credentials(authority.cert_pem.bytes(), tokens)
