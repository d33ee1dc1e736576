format: 1
title: A soft gang whose placeholder is deleted before it is allocated neither runs nor times out
known_bug: {id: gang-outwaits-placeholders, violates: PROGRESS, objects: pod/g}
steps:
  - node: {name: n1, slots: 1}
  - gang: {name: g, members: 1, size: 2, timeout: 2}
  - change_pod: {pod: g, do: delete, placeholder: true}
