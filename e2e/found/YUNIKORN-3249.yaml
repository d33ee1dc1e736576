format: 1
title: A lowered maximum is enforced while no pod is pending
known_bug: {id: YUNIKORN-3249, violates: QUOTA, objects: queue/*.a}
steps:
  - node: {name: n1}
  - queue: {name: a, max: 2}
  - pod: {name: p1, queue: a}
  - pod: {name: p2, queue: a}
  - queue: {name: a, max: 1, quota_delay: 1}
