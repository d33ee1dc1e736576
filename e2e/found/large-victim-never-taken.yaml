format: 1
title: A pod within its guarantee stays pending, because the only victim is larger than that guarantee
known_bug: {id: large-victim-never-taken, violates: GUARANTEE, objects: pod/preemptor}
embedded_core: true
steps:
  - node: {name: n1, slots: 2}
  - queue: {name: a, guaranteed: 1}
  - queue: {name: b}
  - pod: {name: victim, queue: b, size: 2}
  - pod: {name: preemptor, queue: a}
