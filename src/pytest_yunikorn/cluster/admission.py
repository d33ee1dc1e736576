"""YuniKorn's admission controller, started when a test first requests it."""

from pytest_yunikorn.cluster.api import KubeApi, build_path
from pytest_yunikorn.cluster.backend import Backend
from pytest_yunikorn.cluster.config import CONFIG_MAP_NAME, QUEUES_KEY
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.errors import Unsupported

# A test's namespaces have this label unless it requested the controller, so that test order does not matter.
ADMISSION_BYPASS_LABEL = "pytest-yunikorn/no-admission"
WEBHOOK_PATHS = (
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/yunikorn-admission-controller-mutations",
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/yunikorn-admission-controller-validations",
)
DRY_RUN = {"dryRun": "All"}
# Seconds. The controller generates an RSA-4096 key, which takes a random time that a loaded machine multiplies.
START_TIMEOUT = 180
# This file exists in the runtime directory while the controller runs.
STARTED_MARKER = "admission-started"


def require_admission(backend: Backend, namespace: str) -> None:
    """Start the controller if needed, and wait until it handles requests in `namespace`: its webhooks fail open."""
    if backend.yunikorn.admission is None:
        raise Unsupported("it needs a yunikorn-admission-controller of its own, beside the scheduler")
    started_marker = backend.runtime_directory / STARTED_MARKER
    if not started_marker.exists():
        _start_controller(backend)
        started_marker.touch()
    api = backend.api
    wait_until("the admission controller to mutate a pod", lambda: is_pod_mutated(api, namespace), timeout=15)
    wait_until("the admission controller to reject a configuration", lambda: _is_config_validated(api), timeout=15)


def stop_admission(backend: Backend) -> None:
    """Stop the controller that `require_admission` started, if any, and unregister its webhooks."""
    started_marker = backend.runtime_directory / STARTED_MARKER
    if not started_marker.exists():
        return
    assert backend.yunikorn.admission
    started_marker.unlink()
    for path in WEBHOOK_PATHS:
        backend.api.delete(path)
    # On kind, another worker may have started its pod.
    service = backend.admission_service or backend.create_service(backend.yunikorn.admission)
    service.stop()


def is_pod_mutated(api: KubeApi, namespace: str) -> bool:
    """Return whether the controller routes a plain pod in `namespace` to YuniKorn. No pod is created."""
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "probe", "namespace": namespace},
        "spec": {"containers": [{"name": "probe", "image": "none"}]},
    }
    # A quota or a policy of the test may deny the pod.
    admitted_pod = api.create(pod, params=DRY_RUN, ignore=[400, 403, 404, 422])
    return bool(admitted_pod) and admitted_pod["spec"]["schedulerName"] == "yunikorn"


def _is_config_validated(api: KubeApi) -> bool:
    path = build_path("v1", "ConfigMap", "yunikorn", CONFIG_MAP_NAME)
    return not api.patch(path, {"data": {QUEUES_KEY: "invalid"}}, params=DRY_RUN, ignore=[400, 403])


def _start_controller(backend: Backend) -> None:
    assert backend.yunikorn.admission
    api = backend.api
    if backend.admission_service:
        backend.admission_service.stop()  # After a failed start, it would still hold the port.
    service = backend.admission_service = backend.create_service(backend.yunikorn.admission)
    _store_certificate_authorities(api)
    for path in WEBHOOK_PATHS:
        api.delete(path)
    service.start()
    backend.wait_until_started(
        "the admission controller", lambda: all(api.get(path) for path in WEBHOOK_PATHS), service, timeout=START_TIMEOUT
    )
    selector = {"matchExpressions": [{"key": ADMISSION_BYPASS_LABEL, "operator": "DoesNotExist"}]}
    operations = [
        {"op": "add", "path": "/webhooks/0/namespaceSelector", "value": selector},
        {"op": "add", "path": "/webhooks/0/clientConfig/service/port", "value": 9089},
    ]
    for path in WEBHOOK_PATHS:
        api.patch(path, operations, "json")


def _store_certificate_authorities(api: KubeApi) -> None:
    """With both authorities provided, the controller generates one RSA-4096 key instead of three."""
    import trustme  # It is slow to import, and a run on a kept cluster has no other use for it.

    authority = trustme.CA(key_type=trustme.KeyType.RSA)
    files = {}
    for number in (1, 2):
        files[f"cacert{number}.pem"] = authority.cert_pem.bytes().decode()
        files[f"cakey{number}.pem"] = authority.private_key_pem.bytes().decode()
    metadata = {"name": "admission-controller-secrets", "namespace": "yunikorn"}
    api.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": files})
