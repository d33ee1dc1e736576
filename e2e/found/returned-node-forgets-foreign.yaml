format: 1
title: A re-created node lists its foreign pod, but does not count it as occupied
known_bug: {id: returned-node-forgets-foreign, violates: O6b, objects: faulted}
steps:
  - node: {name: n1}
  - pod: {name: p1, node: n1, via: nodeName, foreign: true}
  - change_node: {node: n1, do: flap}
