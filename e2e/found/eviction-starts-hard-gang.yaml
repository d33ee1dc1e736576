format: 1
title: A partly allocated hard gang starts to run when one of its placeholders is preempted
known_bug: {id: eviction-starts-hard-gang, violates: G1, objects: pod/g}
steps:
  - node: {name: n1, slots: 2}
  - queue: {name: a}
  - queue: {name: b, guaranteed: 1}
  - gang: {name: g, queue: a, members: 3, style: Hard}
  - pod: {name: preemptor, queue: b}
  - wait: {seconds: 1}
