format: 1
title: A soft gang whose pods are deleted while its placeholders time out stays Accepted forever
known_bug: {id: resumed-gang-stays-accepted, violates: CLEAN, objects: app/g-*}
steps:
  - gang: {name: g, members: 2, timeout: 3}
  - change_pod: {pod: g, do: delete, placeholder: true}
  - change_pod: {pod: g, do: hold, placeholder: true}
  # The timer starts with the first allocation, so it cannot expire before the finalizer is added.
  - node: {name: n1, slots: 1}
  - wait: {seconds: 3.5}
  - change_pod: {pod: g, do: delete}
  - change_pod: {pod: g, do: release, placeholder: true}
