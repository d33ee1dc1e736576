format: 1
title: A cordoned node is unschedulable in the core
# Before 1.9.0 this shows YUNIKORN-3269 as an advisory finding, which `compare` names and which fails no test.
steps:
  - node: {name: n1}
  - change_node: {node: n1, do: cordon}
