format: 1
title: An application completes if its last real pod is deleted during a placeholder replacement, and the member never runs
known_bug: {id: swap-completes-application, violates: O6a, objects: [pod/g-1, partition/default]}
steps:
  - node: {name: n1}
  - node: {name: n2}
  - gang: {name: g, members: 1, node: n1}
  - change_pod: {pod: g, do: hold, placeholder: true}
  - member: {gang: g, name: m, node: n2}
  - change_pod: {pod: g, do: delete}
  - change_pod: {pod: g, do: release, placeholder: true}
