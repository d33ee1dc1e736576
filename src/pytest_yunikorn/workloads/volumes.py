"""Node-local persistent volumes, and claims on them."""

from pytest_yunikorn.cluster.api import Json
from pytest_yunikorn.workloads.context import Context
from pytest_yunikorn.workloads.nodes import Node
from pytest_yunikorn.workloads.specs import HOSTNAME
from pytest_yunikorn.workloads.validation import validate_public_methods

VOLUME_CAPACITY = {"storage": "1Gi"}


@validate_public_methods
class Storage:
    """A storage class with delayed binding, and at most one volume and one claim."""

    name: str
    """The name of the class, the volume and the claim."""

    def __init__(self, context: Context, provisioner: str) -> None:
        self._context = context
        self.name = context.generate_name(f"{context.id}-v")
        context.create(
            {
                "apiVersion": "storage.k8s.io/v1",
                "kind": "StorageClass",
                "metadata": {"name": self.name},
                "provisioner": provisioner,
                "volumeBindingMode": "WaitForFirstConsumer",
            }
        )

    def add_volume(self, node: Node | str, **spec: object) -> Json:
        """Create a local volume of 1Gi on `node`, and return it. `spec` replaces fields of its spec."""
        term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [str(node)]}]}
        defaults = {
            "capacity": VOLUME_CAPACITY,
            "local": {"path": "/tmp"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        }
        return self._create("PersistentVolume", {}, defaults | spec)

    def add_claim(self, **spec: object) -> Json:
        """Create a claim of 1Gi, and return it. `spec` replaces fields of its spec."""
        defaults = {"resources": {"requests": VOLUME_CAPACITY}}
        return self._create("PersistentVolumeClaim", {"namespace": self._context.namespaces[0]}, defaults | spec)

    def pod_spec(self) -> Json:
        """Return the value of `spec=` for a pod that uses the claim."""
        return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": self.name}}]}

    def _create(self, kind: str, metadata: Json, spec: Json) -> Json:
        manifest = {
            "apiVersion": "v1",
            "kind": kind,
            "metadata": {"name": self.name, **metadata},
            "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": self.name, **spec},
        }
        return self._context.create(manifest)
