format: 1
title: Preempting a queue's only pod takes the queue below its guarantee
known_bug: {id: victim-queue-under-guarantee, violates: LAWS, objects: pod/victim}
embedded_core: true
steps:
  - node: {name: n1, slots: 2}
  - queue: {name: a, guaranteed: 1}
  - queue: {name: b, guaranteed: 2}
  - pod: {name: victim, queue: a, size: 2}
  - pod: {name: preemptor, queue: b}
