"""Registers the fault webhook for one test's namespaces."""

from typing import TYPE_CHECKING

from pytest_yunikorn.cluster.api import ApiError, Json, get_object_path
from pytest_yunikorn.cluster.cleanup import TEST_LABEL
from pytest_yunikorn.cluster.polling import poll
from pytest_yunikorn.errors import ClusterError
from pytest_yunikorn.faults.admission_handler import PROBE_POD_NAME
from pytest_yunikorn.settings import parse_version
from pytest_yunikorn.workloads.context import Context
from pytest_yunikorn.workloads.specs import build_sleep_pod

if TYPE_CHECKING:
    from pytest_yunikorn.faults.webhook import WebhookServer


def register_webhook(context: Context, server: "WebhookServer") -> None:
    """Create the webhook's configuration, and wait until the API server calls `server`."""
    webhook: Json = {
        "name": "faults.pytest-yunikorn.invalid",
        "clientConfig": server.client_config,
        "namespaceSelector": {"matchLabels": {TEST_LABEL: context.id}},
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["CREATE", "DELETE"],
                "resources": ["pods", "pods/binding"],
            }
        ],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        # A configuration that a killed run leaves behind must not block any call.
        "failurePolicy": "Ignore",
    }
    if parse_version(context.backend.kubernetes) >= (1, 28):
        expression = f"request.dryRun || request.userInfo.username == '{context.backend.scheduler_user}'"
        webhook["matchConditions"] = [{"name": "the-scheduler", "expression": expression}]
    context.create(
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": f"faults-{context.id}"},
            "webhooks": [webhook],
        }
    )
    message = f"The API server cannot reach the fault webhook at {server.address}. {context.backend.webhook_advice}"
    poll(lambda: _is_webhook_called(context), timeout=5, expired=lambda: ClusterError(message))


def _is_webhook_called(context: Context) -> bool:
    pod = {"apiVersion": "v1", "kind": "Pod", **build_sleep_pod(context.isolation, context.backend.sleep_image, {})}
    pod["metadata"] = {"name": PROBE_POD_NAME, "namespace": context.namespaces[0]}
    try:
        context.api.call("POST", get_object_path(pod, named=False), pod, params={"dryRun": "All"}, timeout=3)
    except ApiError as error:
        if not error.status:  # The API server is still trying to connect to the webhook.
            return False
        if f"denied the request: {PROBE_POD_NAME}" not in str(error):
            raise
        return True
    return False
