format: 1
title: A hard gang's pods run without placeholders after one placeholder creation fails
known_bug: {id: hard-gang-falls-back, violates: G1, objects: pod/g}
steps:
  - node: {name: n1}
  - fault: {do: deny, call: create}
  - gang: {name: g, style: Hard}
