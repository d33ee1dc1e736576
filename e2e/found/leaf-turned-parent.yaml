format: 1
title: A pending pod is never scheduled after a reload adds a child to its queue
known_bug: {id: leaf-turned-parent, violates: O6c, objects: app/p1-*}
embedded_core: true
steps:
  - queue: {name: a}
  - pod: {name: p1, queue: a}
  - queue: {name: a.child}
