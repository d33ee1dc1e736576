format: 1
title: A queue keeps its inherited properties after a reload
known_bug: {id: YUNIKORN-3285, violates: RELOAD, objects: queue/*.p.a}
steps:
  - queue: {name: p, properties: {application.sort.policy: fair}}
  - queue: {name: p.a}
  - queue: {name: unrelated}
