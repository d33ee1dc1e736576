"""Turns a kubeconfig into a connection pool and request headers, with the same meaning as it has for kubectl."""

import base64
import ipaddress
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit
from urllib.request import getproxies_environment

import kubernetes
import urllib3
import yaml
from kubernetes.client.rest import should_bypass_proxies
from kubernetes.config import ConfigException
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from pytest_yunikorn.cluster.credentials import ExecTokenSource, FileTokenSource, OidcTokenSource, TokenSource
from pytest_yunikorn.errors import SetupError


class Connection:
    """The endpoint, TLS settings and identity of one kubeconfig context. The file is never written."""

    def __init__(self, kubeconfig: Path, context: str | None, temp_directory: Path | None) -> None:
        self.configuration = kubernetes.client.Configuration()
        self.configuration.connection_pool_maxsize = 32
        self.token_source: TokenSource | None = None
        # They select the same context in kubectl.
        self.kubectl_flags = [f"--kubeconfig={kubeconfig}"]
        if context:
            self.kubectl_flags.append(f"--context={context}")
        self.cluster_extensions: dict[str, Any] = {}
        self._impersonation_headers = urllib3.HTTPHeaderDict()
        try:
            self._load_context(kubeconfig, context, temp_directory)
            self.tls_context = _create_tls_context(self.configuration)
            self.pool = _create_pool(self.configuration, self.tls_context)
        except (ConfigException, yaml.YAMLError, OSError, ValueError) as error:
            raise SetupError(f"{kubeconfig} is not a usable kubeconfig: {error}") from None
        except (TypeError, AttributeError, KeyError):  # The client does not validate the document's structure.
            raise SetupError(f"{kubeconfig} is not a usable kubeconfig: it has the wrong structure.") from None

    def build_headers(self) -> urllib3.HTTPHeaderDict:
        """Return the authentication and impersonation headers. Raises ConfigException if no token is available."""
        headers = self._impersonation_headers.copy()
        for setting in self.configuration.auth_settings().values():
            headers[setting["key"]] = setting["value"]
        return headers

    def _load_context(self, kubeconfig: Path, context: str | None, temp_directory: Path | None) -> None:
        document = KubeConfigMerger(str(kubeconfig)).config
        if document is None:
            raise ConfigException("the file does not exist")
        loader = KubeConfigLoader(document, context, config_base_path=None, temp_file_path=temp_directory)
        names = loader.current_context["context"]
        cluster = document["clusters"].get_with_name(names["cluster"])["cluster"]
        self.cluster_extensions = {each["name"]: each["extension"] for each in cluster.safe_get("extensions") or []}
        user_entry = document["users"].get_with_name(names.get("user"), safe=True)
        if user_entry:
            self._impersonation_headers = _build_impersonation_headers(user_entry["user"].value)
            self.token_source = _extract_token_source(user_entry["user"], cluster)
        loader.load_and_set(self.configuration)
        if self.token_source:
            # As a hook, it also serves other clients that are built from `configuration`.
            self.configuration.refresh_api_key_hook = self._refresh_token
            self._refresh_token(self.configuration)
        _configure_proxy(self.configuration, cluster.safe_get("proxy-url"))

    def _refresh_token(self, configuration: Any) -> None:
        assert self.token_source
        configuration.api_key["BearerToken"] = f"Bearer {self.token_source.get_token()}"


def _extract_token_source(user_node: Any, cluster_node: Any) -> TokenSource | None:
    """Remove from the user's entry the credentials that the client's loader must not handle, and return them."""
    user = user_node.value
    base_directory = Path(user_node.path).absolute().parent
    if user.get("auth-provider", {}).get("name") == "oidc":
        return OidcTokenSource(user.pop("auth-provider").get("config", {}).get("id-token", ""))
    if user.get("tokenFile"):
        return FileTokenSource(base_directory / user.pop("tokenFile"))
    if not user.get("exec") or user.get("token"):
        return None
    plugin = ExecProvider(user_node["exec"], str(base_directory), cluster_node)
    source = ExecTokenSource(user.pop("exec")["command"], plugin.run)
    status = source.get_status()
    if status.get("clientCertificateData") and status.get("clientKeyData"):
        user["client-certificate-data"] = base64.b64encode(status["clientCertificateData"].encode()).decode()
        user["client-key-data"] = base64.b64encode(status["clientKeyData"].encode()).decode()
        if not status.get("token"):
            return None
    return source


def _build_impersonation_headers(user: dict[str, Any]) -> urllib3.HTTPHeaderDict:
    headers = urllib3.HTTPHeaderDict()
    if user.get("as"):
        headers["Impersonate-User"] = user["as"]
    if user.get("as-uid"):
        headers["Impersonate-Uid"] = user["as-uid"]
    for group in user.get("as-groups") or []:
        headers.add("Impersonate-Group", group)
    for key, values in (user.get("as-user-extra") or {}).items():
        for value in values:
            headers.add(f"Impersonate-Extra-{quote(key, safe='')}", value)
    return headers


def _configure_proxy(configuration: Any, proxy_url: str | None) -> None:
    """Apply Go's rules: `proxy-url` is always used, and the environment's proxy is never used for loopback."""
    server = urlsplit(configuration.host)
    no_proxy = configuration.no_proxy or ""
    if proxy_url:
        configuration.no_proxy = ""
    elif not _is_loopback(server.hostname or "") and not should_bypass_proxies(configuration.host, no_proxy):
        proxy_url = getproxies_environment().get(server.scheme)
    if proxy_url and "://" not in proxy_url:
        proxy_url = f"http://{proxy_url}"
    if proxy_url and proxy_url.startswith("socks5://"):
        # Go lets the proxy resolve the server's name. urllib3 does that only for socks5h.
        proxy_url = proxy_url.replace("socks5://", "socks5h://", 1)
    configuration.proxy = proxy_url


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _create_tls_context(configuration: Any) -> ssl.SSLContext:
    verify_mode = ssl.CERT_REQUIRED if configuration.verify_ssl else ssl.CERT_NONE
    tls_context = urllib3.util.create_urllib3_context(cert_reqs=verify_mode)
    # The default from Python 3.13 on rejects certificates without key identifiers, as older EKS and GKE clusters have.
    tls_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if configuration.ssl_ca_cert:
        tls_context.load_verify_locations(configuration.ssl_ca_cert)
    elif configuration.host.startswith("https:"):
        tls_context.load_default_certs()
    if configuration.cert_file:
        tls_context.load_cert_chain(configuration.cert_file, configuration.key_file)
    return tls_context


def _create_pool(configuration: Any, tls_context: ssl.SSLContext) -> urllib3.PoolManager:
    pool: urllib3.PoolManager = kubernetes.client.rest.RESTClientObject(configuration).pool_manager
    # Given the file names, urllib3 would load them into the shared context again for each connection.
    pool.connection_pool_kw.update(ssl_context=tls_context, ca_certs=None, cert_file=None, key_file=None)
    return pool
