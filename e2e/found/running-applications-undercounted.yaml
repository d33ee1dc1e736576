format: 1
title: A queue that exceeded maxapplications reports zero running applications while one still runs
known_bug: {id: running-applications-undercounted, violates: TOTALS, objects: queue/*.a}
embedded_core: true
steps:
  - node: {name: n1}
  - queue: {name: a, max_applications: 1}
  - pod: {name: p1, queue: a, node: n1, via: nodeName}
  - pod: {name: p2, queue: a, node: n1, via: nodeName}
  - change_pod: {pod: p1, do: delete}
