format: 1
title: A running gang never releases a placeholder that is allocated after the timeout
known_bug: {id: late-placeholder-stays, violates: G2, objects: pod/tg-g-*}
steps:
  - node: {name: n1, slots: 2}
  - queue: {name: a, guaranteed: 1}
  - queue: {name: b}
  - gang: {name: g, queue: b, members: 3, timeout: 3}
  - pod: {name: p1, queue: a}
  - wait: {seconds: 4}
