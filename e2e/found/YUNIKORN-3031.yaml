format: 1
title: A pod with a scheduling gate is not assigned to a node
known_bug: {id: YUNIKORN-3031, violates: O1, objects: pod/gated}
steps:
  - node: {name: n1}
  - pod: {name: gated, gated: true}
  - pod: {name: later}
  - wait: {seconds: 0.5}
