format: 1
title: A queue is preempted below its guarantee if its path is a string prefix of the preemptor's queue path
known_bug: {id: YUNIKORN-3500, violates: LAWS, objects: pod/protected}
embedded_core: true
steps:
  - node: {name: n1, slots: 2}
  - queue: {name: etl, guaranteed: 1}
  - queue: {name: etlnightly, guaranteed: 1}
  - queue: {name: adhoc}
  - pod: {name: eligible, queue: adhoc}
  # The newest pod is the first candidate, and creation times are whole seconds.
  - wait: {seconds: 1}
  - pod: {name: protected, queue: etl}
  - pod: {name: preemptor, queue: etlnightly}
  - wait: {seconds: 2}
