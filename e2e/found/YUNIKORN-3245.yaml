format: 1
title: A queue stays fenced after a reload has removed the fence
known_bug: {id: YUNIKORN-3245, violates: RELOAD, objects: queue/*.a}
embedded_core: true
steps:
  - queue: {name: a, properties: {priority.policy: fence}}
  - queue: {name: a}
