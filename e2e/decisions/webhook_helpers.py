"""Dry runs that show what the admission controller does with an object."""

from e2e.well_known_keys import APP_ID, YK

FILTERING = "admissionController.filtering."
ACCESS_CONTROL = "admissionController.accessControl."
IGNORE_APPLICATION = YK + "ignore-application"
DRY_RUN = {"dryRun": "All"}
PLAIN_POD_OPTIONS = {"scheduler": None, "app": "", "size": 0}
CONTROLLER_USER = "system:serviceaccount:kube-system:replicaset-controller"


def create_dry_run(cluster, manifest, user=None):
    """Return the object as it would be stored, or {} if it is denied. `user` is impersonated."""
    headers = {"Impersonate-User": user, "Impersonate-Group": "system:masters"} if user else {}
    return cluster.api.create(manifest, params=DRY_RUN, ignore=[400], headers=headers)


def admit_pod(cluster, namespace, **options):
    return create_dry_run(cluster, namespace.manifest("pod", **PLAIN_POD_OPTIONS | options))


def get_treatment(cluster, namespace):
    """Return whether a plain pod is "bypassed", "labelled", or routed to YuniKorn but marked as "ignored"."""
    pod = admit_pod(cluster, namespace)
    has_app_id = APP_ID in pod["metadata"].get("labels", {})
    is_ignored = pod["metadata"].get("annotations", {}).get(IGNORE_APPLICATION) == "true"
    treatments = {
        ("default-scheduler", False, False): "bypassed",
        ("yunikorn", True, False): "labelled",
        ("yunikorn", False, True): "ignored",
    }
    return treatments[pod["spec"]["schedulerName"], has_app_id, is_ignored]


def wait_for_treatments(cluster, expected_by_namespace):
    """Wait for the controller's informers, which may lag."""
    expected = list(expected_by_namespace.values())
    cluster.wait_equal(
        "the treatments", lambda: [get_treatment(cluster, namespace) for namespace in expected_by_namespace], expected
    )


def get_template_annotations(workload):
    spec = workload["spec"]
    if workload["kind"] == "CronJob":
        spec = spec["jobTemplate"]["spec"]
    return spec["template"]["metadata"].get("annotations", {})


def build_workload(namespace, kind, **options):
    return namespace.build_workload_manifest(kind, "workload", **PLAIN_POD_OPTIONS | options)
