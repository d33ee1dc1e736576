format: 1
title: The oracles hold with each kind of ACL, limit, template, name and namespace limit
embedded_core: true
steps:
  - node: {name: n1, slots: 12, memory: 8, gpus: 1, zone: east, hurry: true}
  - queue: {name: a, submit_group: dev, admin: bob, group: dev, group_max: 2, other_groups_max: 1, max: 6, max_memory: 4}
  - queue: {name: b, child_max: 3, child_guaranteed: 1, child_applications: 1, child_properties: {priority.offset: "5"}}
  - pod: {name: p1, queue: a, user: ann, groups: [dev], named_by: legacy, gpus: 1, hurry: true}
  - pod: {name: p2, queue: a, user: bob, named_by: annotations, constraint: avoid, topology: zone, hurry: true}
  - pod: {name: p3, queue: a, user: bob, named_by: labels, hurry: true}
  - pod: {name: p4, queue: b, named_by: spark, hurry: true}
  - pod: {name: p5, queue: b, named_by: nothing, hurry: true}
  - pod: {name: p6, namespace: {max: 1}, hurry: true}
  - pod: {name: p7, namespace: {max: 1}}
  - partition:
      rule: tag
      group: ops
      filter: deny
      weights: {vcore: 1, gpus: 2}
      preemption: false
      user_max: 4
      settings: {health.checkInterval: 50ms}
  - change_node: {node: n1, do: taint}
  - pod: {name: p8, user: eve, tolerates: true}
