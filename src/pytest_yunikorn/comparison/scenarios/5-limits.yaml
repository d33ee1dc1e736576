format: 1
title: Each kind of limit admits one pod and blocks the next
steps:
  - node: {name: n1, slots: 40, hurry: true}
  - queue: {name: a, max: 2, hurry: true}
  - queue: {name: b, max_applications: 1, hurry: true}
  - queue: {name: c, user_max: 2, hurry: true}
  - queue: {name: d, user_applications: 1, hurry: true}
  - queue: {name: e, group_max: 2, hurry: true}
  - queue: {name: f, group_applications: 1, hurry: true}
  - queue: {name: p, max: 2, hurry: true}
  - queue: {name: p.g, max: 2, hurry: true}
  - queue: {name: p.h, max: 2}
  - pod: {name: a1, queue: a, size: 2, user: ann}
  - pod: {name: b1, queue: b, size: 2, user: ann}
  - pod: {name: c1, queue: c, size: 2, user: ann}
  - pod: {name: d1, queue: d, size: 2, user: ann}
  - pod: {name: e1, queue: e, size: 2, user: ann}
  - pod: {name: f1, queue: f, size: 2, user: ann}
  - pod: {name: g1, queue: p.g, size: 2, user: ann}
  - pod: {name: a2, queue: a, user: ann, hurry: true}
  - pod: {name: b2, queue: b, user: ann, hurry: true}
  - pod: {name: c2, queue: c, user: ann, hurry: true}
  - pod: {name: d2, queue: d, user: ann, hurry: true}
  - pod: {name: e2, queue: e, user: ann, hurry: true}
  - pod: {name: f2, queue: f, user: ann, hurry: true}
  - pod: {name: h2, queue: p.h, user: ann}
