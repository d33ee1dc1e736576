format: 1
title: A pod whose node is deleted during volume binding is allocated but not bound once the node is re-created
known_bug: {id: YUNIKORN-3374, violates: O1, objects: pod/p1}
steps:
  - node: {name: n1}
  - pod: {name: p1, node: n1, via: volume, hurry: true}
  - wait: {seconds: 0.3, hurry: true}
  - change_node: {node: n1, do: delete}
  - wait: {seconds: 1.5}
  - change_node: {node: n1, do: restore}
