format: 1
title: A queue that is at its memory guarantee is never preempted for CPU, of which it is guaranteed none
known_bug: {id: unguaranteed-resource-not-preempted, violates: GUARANTEE, objects: pod/preemptor}
embedded_core: true
steps:
  - node: {name: n1, slots: 2, memory: 4}
  - queue: {name: a, guaranteed: 1}
  - queue: {name: b, guaranteed_memory: 1}
  - pod: {name: withmemory, queue: b, memory: 1}
  - pod: {name: cpuonly, queue: b}
  - pod: {name: preemptor, queue: a, memory: 1}
