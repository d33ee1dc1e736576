format: 1
title: A parent's lowered CPU maximum is enforced on a child that is guaranteed only memory
known_bug: {id: YUNIKORN-3506, violates: QUOTA, objects: queue/*.p}
embedded_core: true
steps:
  - node: {name: n1}
  - queue: {name: p, max: 2}
  # A child has its own delay, since 1.8 loses an inherited one (YUNIKORN-3285).
  - queue: {name: p.a, guaranteed_memory: 1, quota_delay: 1}
  - pod: {name: p1, queue: p.a, memory: 2}
  - pod: {name: p2, queue: p.a, memory: 2}
  # It never fits, but 1.8 enforces a maximum only while a pod is pending (YUNIKORN-3249).
  - pod: {name: p3, queue: p.a, size: 5}
  - queue: {name: p, max: 1, quota_delay: 1}
