format: 1
title: A sidecar counts once toward its pod's effective request
known_bug: {id: YUNIKORN-3206, violates: SIZE, objects: pod/p1}
steps:
  - pod: {name: p1, sized_by: sidecar}
