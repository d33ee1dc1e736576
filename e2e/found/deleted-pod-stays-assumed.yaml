format: 1
title: A pending pod that is terminating with a finalizer is assumed on a node, and is never released
known_bug: {id: deleted-pod-stays-assumed, violates: O1, objects: pod/terminating}
steps:
  - node: {name: n1, slots: 1}
  - pod: {name: first}
  - pod: {name: terminating, finalizer: true}
  - change_pod: {pod: terminating, do: delete}
  - change_pod: {pod: first, do: delete}
  - wait: {seconds: 0.5}
