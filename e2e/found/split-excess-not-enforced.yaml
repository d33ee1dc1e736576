format: 1
title: A parent's lowered maximum is enforced if the excess is one pod and two children have one each
known_bug: {id: split-excess-not-enforced, violates: QUOTA, objects: queue/*.p}
embedded_core: true
steps:
  - node: {name: n1}
  - queue: {name: p, max: 2}
  # A child has its own delay, since 1.8 loses an inherited one (YUNIKORN-3285).
  - queue: {name: p.a, quota_delay: 1}
  - queue: {name: p.b, quota_delay: 1}
  - pod: {name: p1, queue: p.a}
  - pod: {name: p2, queue: p.b}
  # It never fits, but 1.8 enforces a maximum only while a pod is pending (YUNIKORN-3249).
  - pod: {name: p3, queue: p.a, size: 5}
  - queue: {name: p, max: 1, quota_delay: 1}
