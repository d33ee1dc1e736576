format: 1
title: Each sort key of applications and of their pods decides one pair
steps:
  # The offsets make the queues take turns. Three pods fill n1, so the later pods wait until it grows.
  - node: {name: n1, slots: 5, hurry: true}
  - queue: {name: a, properties: {priority.offset: "30"}, hurry: true}
  - queue: {name: b, properties: {priority.offset: "20", application.sort.priority: disabled}, hurry: true}
  - queue: {name: c, properties: {priority.offset: "10", application.sort.policy: fair}, hurry: true}
  - queue: {name: d, properties: {application.sort.policy: fair, application.sort.priority: disabled}, hurry: true}
  - pod: {name: csmall, queue: c, app: csmall, hurry: true}
  - pod: {name: clarge, queue: c, app: clarge, size: 2, hurry: true}
  - pod: {name: dlarge, queue: d, app: dlarge, size: 2}
  - pod: {name: aold1, queue: a, app: aold, hurry: true}
  - pod: {name: bold, queue: b, hurry: true}
  - wait: {}
  - pod: {name: aold2, queue: a, app: aold, hurry: true}
  - pod: {name: anew, queue: a, hurry: true}
  - pod: {name: bhigh, queue: b, priority: 2, hurry: true}
  - pod: {name: blow, queue: b, priority: 1, hurry: true}
  - wait: {}
  - pod: {name: aold3, queue: a, app: aold, priority: 1, hurry: true}
  - pod: {name: ahigh, queue: a, priority: 2, hurry: true}
  - pod: {name: clarge2, queue: c, app: clarge, hurry: true}
  - pod: {name: csmall2, queue: c, app: csmall, size: 3, hurry: true}
  - pod: {name: chigh1, queue: c, app: chigh, priority: 1, size: 9, hurry: true}
  - pod: {name: chigh2, queue: c, app: chigh, priority: 1, hurry: true}
  - pod: {name: dlarge2, queue: d, app: dlarge, priority: 2, hurry: true}
  - pod: {name: dlow, queue: d, hurry: true}
  - pod: {name: dhigh, queue: d, priority: 1}
  - change_node: {node: n1, do: resize, slots: 35}
