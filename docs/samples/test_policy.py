from pathlib import Path


def test_etl_is_limited_and_training_runs(cluster):
    cluster.nodes(1, slots={"cpu": "16"})
    cluster.nodes(1, slots={"nvidia.com/gpu": 2}, taints=[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}])
    jobs = cluster.apply(Path(__file__).with_name("jobs.yaml"))
    jobs.wait_pods(5)
    jobs.get_workload("train").pods().wait_running()
    etl_queue = cluster.get_queue("root.etl")
    cluster.wait_equal("its millicores", lambda: etl_queue.state().allocated_resource.get("vcore"), 6000)
