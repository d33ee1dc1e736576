format: 1
title: A pod that is created already bound, in a failed application, runs without an allocation
known_bug: {id: failed-application-hides-pod, violates: O6a, objects: pod/p1}
steps:
  - gang: {name: g, members: 2, style: Hard, timeout: 3}
  - change_pod: {pod: g, do: delete, placeholder: true}
  - change_pod: {pod: g, do: hold, placeholder: true}
  # The timer starts with the first allocation, so it cannot expire before the finalizer is added.
  - node: {name: n1, slots: 1}
  - wait: {seconds: 4}
  - pod: {name: p1, app: g, size: 0, node: n1, via: nodeName}
