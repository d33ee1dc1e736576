format: 1
title: Preemption for a DaemonSet pod frees its whole request, although part of it is available on the node
known_bug: {id: YUNIKORN-3501, violates: THRIFT, objects: pod/small}
steps:
  - node: {name: n1, slots: 4}
  # Evicting the large pod suffices. The small one is selected first, so it is deleted before the bind.
  - pod: {name: large, size: 2}
  - pod: {name: small}
  # The second node gives the root queue headroom, without which there is no preemption for a DaemonSet pod.
  - node: {name: n2, slots: 4}
  - pod: {name: daemon, size: 3, node: n1, via: daemon}
  - wait: {seconds: 2}
