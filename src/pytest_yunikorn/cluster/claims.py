"""Reads the persistent volume claims of a live cluster."""

from collections.abc import Iterable
from http import HTTPStatus

from pytest_yunikorn.cluster.api import ApiError, KubeApi
from pytest_yunikorn.record.objects import Pod, VolumeClaim


def fetch_claims(api: KubeApi, pods: Iterable[Pod]) -> list[VolumeClaim] | None:
    """Return the claims that `pods` refer to, or None if they refer to none or the user may not list claims."""
    keys = {(pod.metadata.namespace, name) for pod in pods for name in pod.claim_names}
    if not keys:
        return None
    try:
        claims, _ = api.list("/api/v1/persistentvolumeclaims", VolumeClaim)
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            return None
        raise
    return [claim for claim in claims if (claim.metadata.namespace, claim.metadata.name) in keys]
