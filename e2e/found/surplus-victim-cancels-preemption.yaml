format: 1
title: A pod that need not be evicted cancels a preemption if its memory exceeds the guarantee of the preemptor
known_bug: {id: surplus-victim-cancels-preemption, violates: GUARANTEE, objects: pod/p3}
steps:
  - node: {name: n1, slots: 1}
  - node: {name: n2, slots: 2}
  - queue: {name: a}
  - queue: {name: b, guaranteed: 2, guaranteed_memory: 2}
  - pod: {name: p1, queue: a, memory: 3, node: n1}
  - pod: {name: p2, queue: a, size: 2, node: n2}
  - pod: {name: p3, queue: b, size: 2}
