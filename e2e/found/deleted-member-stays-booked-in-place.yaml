format: 1
title: A member that is deleted while it replaces a placeholder on the same node is still allocated
known_bug: {id: deleted-member-stays-booked, violates: [O5, O6a, O6b], objects: pod/g-1}
steps:
  - node: {name: n1}
  - gang: {name: g, members: 1}
  - change_pod: {pod: g, do: hold, placeholder: true}
  - member: {gang: g, name: m}
  - change_pod: {pod: m, do: delete}
  # Until its next scheduling cycle the shim still has the member's task, and would release the allocation.
  - wait: {seconds: 1.5}
  - change_pod: {pod: g, do: release, placeholder: true}
