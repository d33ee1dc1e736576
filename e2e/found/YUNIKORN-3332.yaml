format: 1
title: A placeholder that is created after its gang has timed out is neither scheduled nor deleted
known_bug: {id: YUNIKORN-3332, violates: PROGRESS, objects: [pod/tg-*, pod/g]}
steps:
  - node: {name: n1}
  - fault: {do: delay, call: create, after: 1}
  - hold_watch: {steps: 2}
  - gang: {name: g, timeout: 1}
  - wait: {seconds: 1}
  - wait: {seconds: 1.5}
