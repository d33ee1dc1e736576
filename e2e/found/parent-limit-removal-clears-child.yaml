format: 1
title: Removing a group's limit from a parent queue also removes that group's limit from the child
known_bug: {id: parent-limit-removal-clears-child, violates: TRACKERS, objects: queue/*}
steps:
  - queue: {name: p, group_max: 3}
  - queue: {name: p.a, group_applications: 2}
  - queue: {name: p}
