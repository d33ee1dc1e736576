"""Deletes the objects that killed runs left in a cluster, by their labels."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from pytest_yunikorn.cluster.api import ApiError, KubeApi, build_path
from pytest_yunikorn.programs.periodic import run_periodically

# The value is the test's id.
TEST_LABEL = "pytest-yunikorn/test"
# The value is the run id of the process that created the object.
RUN_LABEL = "pytest-yunikorn/run"
CLUSTER_SCOPED_COLLECTIONS = (
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
    "/apis/node.k8s.io/v1/runtimeclasses",
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
    "/apis/scheduling.k8s.io/v1/priorityclasses",
    "/apis/storage.k8s.io/v1/storageclasses",
    "/api/v1/persistentvolumes",
    "/api/v1/nodes",
)
# Seconds. The API server deletes a collection's objects one by one, and responds after the last.
COLLECTION_TIMEOUT = 60
LEASE_API_VERSION = "coordination.k8s.io/v1"
LEASE_RENEWAL_INTERVAL = 5
# Seconds. It allows for a stalled process and for clock skew between machines.
LEASE_DURATION = 60


def delete_labeled_objects(api: KubeApi, selector: str) -> None:
    """Delete the namespaces, pods and cluster-scoped objects that match the label `selector`."""
    params = {"labelSelector": selector}
    namespaces = [item["metadata"]["name"] for item in api.get("/api/v1/namespaces", params=params)["items"]]
    for namespace in namespaces:
        api.delete(f"/api/v1/namespaces/{namespace}")
    for pod in api.get("/api/v1/pods", params=params)["items"]:
        api.delete(build_path("v1", "Pod", pod["metadata"]["namespace"], pod["metadata"]["name"]), grace=0)
    for namespace in namespaces:
        remove_pods(api, namespace)
    for path in CLUSTER_SCOPED_COLLECTIONS:
        api.delete(path, params=params, timeout=COLLECTION_TIMEOUT)


def remove_pods(api: KubeApi, namespace: str, field_selector: str = "", timeout: float = COLLECTION_TIMEOUT) -> None:
    """Delete the pods in `namespace` that match `field_selector`, with no grace period, and clear their finalizers."""
    path = build_path("v1", "Pod", namespace)
    response = api.delete(path, grace=0, params={"fieldSelector": field_selector}, timeout=timeout)
    for pod in response.get("items") or []:
        if pod["metadata"].get("finalizers"):
            api.patch(f"{path}/{pod['metadata']['name']}", {"metadata": {"finalizers": None}}, ignore=[404])


def delete_expired_runs(api: KubeApi, namespace: str) -> set[str]:
    """Delete the objects of each run whose lease in `namespace` has expired, and return the other runs' ids."""
    leases_path = build_path(LEASE_API_VERSION, "Lease", namespace)
    active_run_ids = set()
    for lease in api.get(leases_path, params={"labelSelector": RUN_LABEL})["items"]:
        run_id = lease["metadata"]["labels"][RUN_LABEL]
        age = datetime.now(UTC) - datetime.fromisoformat(lease["spec"]["renewTime"])
        if age.total_seconds() < LEASE_DURATION:
            active_run_ids.add(run_id)
        else:
            delete_labeled_objects(api, f"{RUN_LABEL}={run_id}")
            api.delete(f"{leases_path}/{lease['metadata']['name']}")
    return active_run_ids


@contextmanager
def hold_run_lease(api: KubeApi, namespace: str, run_id: str) -> Iterator[None]:
    """Renew a lease, which tells other machines that the objects of `run_id` are in use. Delete them on exit."""
    name = f"pytest-yunikorn-{run_id}"

    def renew_lease() -> None:
        metadata = {"name": name, "namespace": namespace, "labels": {RUN_LABEL: run_id}}
        renew_time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"renewTime": renew_time, "leaseDurationSeconds": LEASE_DURATION}
        api.apply({"apiVersion": LEASE_API_VERSION, "kind": "Lease", "metadata": metadata, "spec": spec})

    def try_renew_lease() -> None:
        with suppress(ApiError):  # The test's own requests report an outage.
            renew_lease()

    renew_lease()
    try:
        with run_periodically(LEASE_RENEWAL_INTERVAL, try_renew_lease):
            yield
    finally:
        delete_labeled_objects(api, f"{RUN_LABEL}={run_id}")
        api.delete(build_path(LEASE_API_VERSION, "Lease", namespace, name))
