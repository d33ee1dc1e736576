# The bug was seen on a cluster that had only the script's nodes. With other nodes the root queue has more headroom, so
# the scheduler reserves nodes and preempts differently. This pod takes that headroom. Its node has no kubelet.
apiVersion: v1
kind: Node
metadata:
  name: repro-0-ballast
  labels: {repro.example.com/test: repro-0}
spec:
  taints: [{key: repro.example.com/ballast, effect: NoSchedule}]
---
apiVersion: v1
kind: Pod
metadata:
  name: repro-0-ballast
  namespace: default
  labels: {repro.example.com/test: repro-0, applicationId: repro-0-ballast}
spec:
  schedulerName: yunikorn
  nodeName: repro-0-ballast
  # No pod of the reproduction can preempt this one.
  priorityClassName: system-cluster-critical
  tolerations: [{operator: Exists}]
  containers:
    - name: ballast
      image: none
      resources:
        requests: {cpu: OTHER_VCOREm, memory: "OTHER_MEMORY"}
