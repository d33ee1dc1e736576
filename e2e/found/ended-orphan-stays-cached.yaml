format: 1
title: A foreign pod that terminates after its node was deleted stays in the shim's cache
known_bug: {id: ended-orphan-stays-cached, violates: CACHE, objects: pod/p1}
steps:
  - node: {name: n1}
  - pod: {name: p1, node: n1, via: nodeName, foreign: true}
  - wait: {seconds: 0.5}
  - change_node: {node: n1, do: delete}
  - change_pod: {pod: p1, do: finish}
