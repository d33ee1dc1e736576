"""Bearer tokens that change during a run. The Python client handles these three kinds differently from kubectl."""

import base64
import json
import math
import threading
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from kubernetes.config import ConfigException


class TokenSource(Protocol):
    """The source of a kubeconfig user's bearer token."""

    def get_token(self) -> str:
        """Return the current token. Raises ConfigException if there is none."""

    def invalidate(self) -> None:
        """Discard any cached token, which the API server has rejected."""


class FileTokenSource:
    """A `tokenFile`, which is read for each request because its owner rotates it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def get_token(self) -> str:
        """Return the file's content."""
        try:
            return self._path.read_text().strip()
        except OSError as error:
            raise ConfigException(f"its tokenFile cannot be read: {error}") from None

    def invalidate(self) -> None:
        """Do nothing, since no token is cached."""


class OidcTokenSource:
    """The ID token of the `oidc` auth provider.

    The refresh token is never used. An issuer may rotate it, which would invalidate the copy in the user's kubeconfig.
    """

    def __init__(self, id_token: str) -> None:
        self._id_token = id_token

    def get_token(self) -> str:
        """Return the ID token unless it has expired."""
        try:
            payload = self._id_token.split(".")[1]
            expiry_time = json.loads(base64.urlsafe_b64decode(payload + "==")).get("exp", math.inf)
        except (IndexError, ValueError):
            expiry_time = 0
        if expiry_time <= time.time():
            raise ConfigException("its OIDC id-token is missing or has expired. Run `kubectl version` to refresh it.")
        return self._id_token

    def invalidate(self) -> None:
        """Do nothing, since only kubectl obtains a new token."""


class ExecTokenSource:
    """A credential plugin, whose output is cached until it expires or is rejected."""

    def __init__(self, command: str, run_plugin: Callable[[], dict[str, Any]]) -> None:
        self._command = command
        self._run_plugin = run_plugin
        self._lock = threading.Lock()
        self._status: dict[str, Any] = {}
        self._expiry_time = 0.0

    def get_status(self) -> dict[str, Any]:
        """Return the `status` of the plugin's ExecCredential, which has a token or a client certificate."""
        with self._lock:
            if self._expiry_time <= time.time():
                try:
                    self._status = self._run_plugin()
                except (ConfigException, OSError) as error:
                    raise ConfigException(f"its credential plugin {self._command} failed: {error}") from None
                self._expiry_time = math.inf
                if timestamp := self._status.get("expirationTimestamp"):
                    self._expiry_time = datetime.fromisoformat(timestamp).timestamp()
            return self._status

    def get_token(self) -> str:
        """Return the plugin's token."""
        if token := self.get_status().get("token"):
            return str(token)
        raise ConfigException(f"its credential plugin {self._command} returned neither a token nor a certificate")

    def invalidate(self) -> None:
        """Run the plugin again for the next request."""
        self._expiry_time = 0
