format: 1
title: A lowered maximum is enforced across a restart
known_bug: {id: YUNIKORN-3228, violates: QUOTA, objects: queue/*.a}
steps:
  - node: {name: n1}
  - queue: {name: a, max: 2}
  - pod: {name: p1, queue: a}
  - pod: {name: p2, queue: a}
  # It never fits, but 1.8 enforces a maximum only while a pod is pending (YUNIKORN-3249).
  - pod: {name: pending, queue: a, size: 5}
  - queue: {name: a, max: 1, quota_delay: 3, hurry: true}
  - restart
