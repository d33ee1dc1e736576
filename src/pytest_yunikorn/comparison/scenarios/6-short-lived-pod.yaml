format: 1
title: The shim receives a pod's creation and deletion together
known_bug: {id: YUNIKORN-3089, violates: CLEAN, objects: app/p1*}
steps:
  - node: {name: n1}
  - hold_watch: {steps: 2}
  - pod: {name: p1}
  - change_pod: {pod: p1, do: delete}
