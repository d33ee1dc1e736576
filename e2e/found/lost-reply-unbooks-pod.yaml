format: 1
title: A pod runs without an allocation if its bind succeeds but the response is lost
known_bug: {id: lost-reply-unbooks-pod, violates: O6a, objects: faulted}
embedded_core: true
steps:
  - node: {name: n1}
  - fault: {do: lose_reply, call: bind}
  - pod: {name: p1}
