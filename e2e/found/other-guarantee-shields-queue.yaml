format: 1
title: A queue that exceeds its memory guarantee and has no CPU guarantee is never preempted for CPU
known_bug: {id: other-guarantee-shields-queue, violates: GUARANTEE, objects: pod/preemptor}
embedded_core: true
steps:
  - node: {name: n1, slots: 2}
  - queue: {name: a, guaranteed: 1}
  - queue: {name: b, guaranteed_memory: 1}
  - pod: {name: p1, queue: b, memory: 1}
  - pod: {name: p2, queue: b, memory: 1}
  - pod: {name: preemptor, queue: a}
