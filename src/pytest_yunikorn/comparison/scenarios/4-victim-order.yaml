format: 1
title: Successive preemptors show the order of victims by role and by age
steps:
  - node: {name: n1, slots: 5, hurry: true}
  - queue: {name: a, hurry: true}
  - queue: {name: b, guaranteed: 5}
  - pod: {name: first, queue: a, app: a}
  - pod: {name: older, queue: a, app: a, hurry: true}
  - wait: {}
  - pod: {name: newer, queue: a, app: a, hurry: true}
  - wait: {}
  - pod: {name: originator, queue: a, hurry: true}
  - pod: {name: optout, queue: a, app: a, opts_out: true}
  - pod: {name: preemptor1, queue: b}
  - pod: {name: preemptor2, queue: b}
  - pod: {name: preemptor3, queue: b}
  - wait: {seconds: 0.5}
