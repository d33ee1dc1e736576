format: 1
title: A running application that moves to another group's limit is not charged to that group
known_bug: {id: regrouped-application-not-charged, violates: TRACKERS, objects: queue/*}
steps:
  - node: {name: n1}
  - queue: {name: a, group: dev, group_max: 1}
  - pod: {name: p1, queue: a, user: ann, groups: [dev, ops]}
  - pod: {name: p2, queue: a, app: p1, size: 2, user: ann, groups: [dev, ops]}
  - queue: {name: a, group: ops, group_max: 1}
