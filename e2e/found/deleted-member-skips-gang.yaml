format: 1
title: A hard gang gets no placeholders, and runs without them, if a member is deleted before the gang is accepted
known_bug: {id: deleted-member-skips-gang, violates: G1, objects: pod/g}
steps:
  - node: {name: n1}
  - hold_watch: {steps: 3}
  - gang: {name: g, style: Hard}
  - member: {gang: g, name: m}
  - change_pod: {pod: m, do: delete}
