format: 1
title: A pending pod in a dynamic queue is never scheduled after a reload makes the parent queue a leaf
known_bug: {id: parent-turned-leaf, violates: O6c, objects: app/p1-*}
embedded_core: true
steps:
  - queue: {name: a, child_max: 2}
  - pod: {name: p1, queue: a}
  - queue: {name: a}
  - node: {name: n1}
