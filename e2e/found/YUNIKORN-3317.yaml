format: 1
title: A foreign pod that is bound after its creation occupies its node
known_bug: {id: YUNIKORN-3317, violates: O6b, objects: pod/p1}
steps:
  - node: {name: n1}
  - pod: {name: p1, foreign: true}
  - change_pod: {pod: p1, do: bind, node: n1}
