apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
    # YuniKorn's REST port has no authentication, so it is published on loopback alone, on a free port.
    extraPortMappings: [{containerPort: 9080, hostPort: 0, listenAddress: 127.0.0.1}]
  - role: worker
  - role: worker
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    controllerManager:
      extraArgs: {kube-api-qps: "500", kube-api-burst: "500", leader-elect: "false", pvclaimbinder-sync-period: 1s}
    etcd:
      local:
        extraArgs: {unsafe-no-fsync: "true"}
