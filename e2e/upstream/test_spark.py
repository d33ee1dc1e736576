"""Upstream's suite spark_jobs_scheduling."""

import pytest

from e2e.well_known_keys import QUEUE, TASK_GROUP_NAME
from pytest_yunikorn import Pods, TaskGroup

pytestmark = pytest.mark.upstream("spark_jobs_scheduling", "Test_With_Spark_Jobs")
EXAMPLES_JAR = "local:///opt/spark/examples/jars/spark-examples_2.12-3.5.5.jar"


def test_each_driver_declares_a_gang_of_executors(cluster, queue):
    """Spark's pattern with sleep pods: its label names the application, and executors belong to their driver."""
    cluster.nodes(2, slots=6)
    annotations = queue.build_gang_annotations([TaskGroup("driver", 1), TaskGroup("executor", 3)], "Hard", 60)
    executors_by_driver = {}
    for job_index in range(3):
        common_options = {"app": "", "labels": {"spark-app-selector": f"spark{job_index}-{cluster.id}"}}
        driver = queue.submit(
            f"driver{job_index}", annotations=annotations | {TASK_GROUP_NAME: "driver"}, **common_options
        ).wait_bound()
        owners = [{"apiVersion": "v1", "kind": "Pod", "name": driver.name, "uid": driver.uid, "controller": True}]
        executors = [
            queue.manifest(f"exec{job_index}-{index}", annotations={TASK_GROUP_NAME: "executor"}, **common_options)
            for index in range(3)
        ]
        for executor in executors:
            executor["metadata"]["ownerReferences"] = owners
        executors_by_driver[driver] = Pods(map(queue.create, executors))
    for driver, executors in executors_by_driver.items():
        executors.wait_running()
        app = driver.wait_running().application()
        assert app.id == driver.state.app_id
        placeholder_used = {allocation.uid: allocation.placeholder_used for allocation in app.allocations}
        assert placeholder_used == {pod.uid: True for pod in (driver, *executors)}
    for driver, executors in executors_by_driver.items():
        driver.delete()
        executors.wait_phase("Gone")


def test_spark_computes_pi(cluster, queue):
    image = cluster.image("apache/spark:3.5.5-java17")
    cluster.nodes(2, slots=16)
    subjects = [{"kind": "ServiceAccount", "name": "spark", "namespace": cluster.namespace}]
    metadata = {"name": "spark", "namespace": cluster.namespace}
    cluster.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"}
    cluster.create(
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": role,
            "subjects": subjects,
        }
    )
    settings = {
        "executor.instances": 3,
        "kubernetes.authenticate.driver.serviceAccountName": "spark",
        "kubernetes.container.image": image,
        "kubernetes.namespace": cluster.namespace,
        "kubernetes.scheduler.name": "yunikorn",
        "kubernetes.executor.deleteOnTermination": "false",
    }
    for role_name in "driver", "executor":
        settings |= {
            f"{role_name}.memory": "500m",
            f"kubernetes.{role_name}.request.cores": 0.1,
            f"kubernetes.{role_name}.annotation.{QUEUE}": queue.path,
        }
    command = ["/opt/spark/bin/spark-submit", "--master=k8s://https://kubernetes.default.svc", "--deploy-mode=cluster"]
    command.append("--class=org.apache.spark.examples.SparkPi")
    for key, value in settings.items():
        command.append(f"--conf=spark.{key}={value}")
    container = {"image": image, "command": [*command, EXAMPLES_JAR, "1000"]}
    queue.submit_app("client", 3, container=container, spec={"serviceAccountName": "spark"}).wait_phase(
        "Succeeded", 360
    )
    pods = cluster.pods()
    drivers = [pod for pod in pods if pod.state.metadata.labels.get("spark-role") == "driver"]
    executors = [pod for pod in pods if pod.state.metadata.labels.get("spark-role") == "executor"]
    assert [pod.phase for pod in drivers] == ["Succeeded"] * 3
    for driver in drivers:
        assert driver.application().queue_name == queue.path
        bound_executors = [pod for pod in executors if pod.node and pod.state.app_id == driver.state.app_id]
        assert len(bound_executors) == 3
