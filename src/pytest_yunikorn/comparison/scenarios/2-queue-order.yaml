format: 1
title: Each sort key of queues decides one pair
steps:
  # Below p, priority precedes the share and the pending resources. Below q, the share precedes priority.
  - node: {name: n1, slots: 1, hurry: true}
  - queue: {name: p, properties: {priority.offset: "10"}, hurry: true}
  - queue: {name: p.a, guaranteed: 4, hurry: true}
  - queue: {name: p.b, guaranteed: 13, hurry: true}
  - queue: {name: p.c, properties: {priority.policy: fence, priority.offset: "1"}, hurry: true}
  - queue: {name: p.d, hurry: true}
  - queue: {name: q, properties: {application.sort.priority: disabled}, hurry: true}
  - queue: {name: q.e, guaranteed: 20, hurry: true}
  - queue: {name: q.f, guaranteed: 20, hurry: true}
  - queue: {name: q.g, guaranteed: 20, hurry: true}
  - pod: {name: a1, queue: p.a, app: a, size: 2, hurry: true}
  - pod: {name: b1, queue: p.b, app: b, size: 3, hurry: true}
  - pod: {name: c1, queue: p.c, priority: 5, size: 2, hurry: true}
  - pod: {name: d1, queue: p.d, priority: 2, size: 2, hurry: true}
  - pod: {name: e1, queue: q.e, app: e, priority: 1, size: 2, hurry: true}
  - pod: {name: f1, queue: q.f, size: 6, hurry: true}
  - pod: {name: g1, queue: q.g, size: 5, hurry: true}
  - wait: {}
  - pod: {name: a2, queue: p.a, app: a, size: 2, hurry: true}
  - pod: {name: b2, queue: p.b, app: b, size: 3, hurry: true}
  - pod: {name: e2, queue: q.e, app: e, priority: 1, size: 2}
  - change_node: {node: n1, do: resize, slots: 40}
