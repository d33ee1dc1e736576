"""The ValidatingAdmissionPolicy that denies one kind of the scheduler's API calls."""

from pytest_yunikorn.cluster.api import Json
from pytest_yunikorn.cluster.cleanup import TEST_LABEL
from pytest_yunikorn.export.plan import EXPORT_ID
from pytest_yunikorn.scenario.steps import Fault

_API_VERSION = "admissionregistration.k8s.io/v1"
_REQUEST_BY_CALL = {"bind": ("CREATE", "pods/binding"), "create": ("CREATE", "pods"), "delete": ("DELETE", "pods")}
# A Binding has none of its pod's labels, so placeholders are recognized by the name that the shim generates.
_POD_EXPRESSIONS = {"placeholders": "request.name.startsWith('tg-')", "real": "!request.name.startsWith('tg-')"}


def build_deny_policy(step: Fault) -> list[Json]:
    """Return the policy and its binding. It also denies dry runs on config maps, which shows when it is active."""
    operation, resource = _REQUEST_BY_CALL[step.call]
    conditions = ["request.userInfo.username.matches('^system:serviceaccount:.*yunikorn')"]
    if step.pods != "any":
        conditions.append(_POD_EXPRESSIONS[step.pods])
    expression = f"request.resource.resource == 'configmaps' ? !request.dryRun : !({' && '.join(conditions)})"
    core_group = {"apiGroups": [""], "apiVersions": ["v1"]}
    metadata = {"name": EXPORT_ID, "labels": {TEST_LABEL: EXPORT_ID}}
    policy = {
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {TEST_LABEL: EXPORT_ID}},
            "resourceRules": [
                core_group | {"operations": [operation], "resources": [resource]},
                core_group | {"operations": ["CREATE"], "resources": ["configmaps"]},
            ],
        },
        "validations": [{"expression": expression, "message": "denied on purpose"}],
    }
    binding = {"policyName": EXPORT_ID, "validationActions": ["Deny"]}
    return [
        {"apiVersion": _API_VERSION, "kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": policy},
        {"apiVersion": _API_VERSION, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata, "spec": binding},
    ]
