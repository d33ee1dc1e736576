format: 1
title: A member that is deleted while it replaces a placeholder on another node leaks its allocation
known_bug: {id: deleted-member-stays-booked, violates: O6a, objects: pod/g-1}
steps:
  - node: {name: n1}
  - node: {name: n2}
  - gang: {name: g, members: 1, node: n1}
  - change_pod: {pod: g, do: hold, placeholder: true}
  - member: {gang: g, name: m, node: n2}
  - change_pod: {pod: m, do: delete}
  - change_pod: {pod: g, do: release, placeholder: true}
