format: 1
title: Each node sorting policy chooses by name, by CPU and by memory
steps:
  - node: {name: n1, slots: 20, memory: 20, hurry: true}
  - node: {name: n2, slots: 20, memory: 20, hurry: true}
  - node: {name: n3, slots: 20, memory: 20}
  - pod: {name: p1, size: 1, memory: 12}
  - pod: {name: p2, size: 9, memory: 1}
  - pod: {name: p3, size: 5, memory: 6}
  - pod: {name: p4, size: 2}
  - partition: {node_sort: binpacking}
  - pod: {name: p5, size: 2}
  - pod: {name: p6, size: 1, memory: 10}
  - pod: {name: p7, size: 14}
