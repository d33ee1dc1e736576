format: 1
title: Setting a queue's first maximum below its usage starts no quota preemption
known_bug: {id: first-maximum-not-enforced, violates: QUOTA, objects: queue/*.a}
embedded_core: true
steps:
  - node: {name: n1, slots: 2}
  - queue: {name: a, quota_delay: 1}
  - pod: {name: p1, queue: a}
  - pod: {name: p2, queue: a}
  - pod: {name: p3}
  - queue: {name: a, max: 1, quota_delay: 1}
