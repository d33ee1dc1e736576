format: 1
title: A pod that is created already bound, in a gang with pending placeholders, runs without an allocation
known_bug: {id: gathering-gang-hides-pod, violates: O6a, objects: pod/p1}
steps:
  - node: {name: n1}
  - gang: {name: g, size: 2, members: 3}
  - pod: {name: p1, app: g, size: 0, node: n1, via: nodeName}
