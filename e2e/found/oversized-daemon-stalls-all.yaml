format: 1
title: A DaemonSet pod that is larger than its node blocks scheduling in other queues
known_bug: {id: oversized-daemon-stalls-all, violates: PROGRESS, objects: pod/p1}
embedded_core: true
steps:
  - node: {name: n1, slots: 3}
  - node: {name: n2, slots: 2}
  - queue: {name: a}
  - pod: {name: daemon, queue: a, size: 3, node: n2, via: daemon}
  - pod: {name: p1}
