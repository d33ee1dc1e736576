# How simulated nodes treat pods. kwok's stock stages end a Job's pods at once and ignore grace periods.
# Nodes are created Ready; a node stage is here because kwok falls back on its own without one.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: node-ready}
spec:
  resourceRef: {apiGroup: v1, kind: Node}
  selector:
    matchExpressions:
      - jq: {key: '.status.conditions[] | select(.type == "Ready") | .status', operator: NotIn, values: ["True"]}
  steps:
    - patch:
        subresource: status
        root: status
        type: strategic
        template: 'conditions: [{type: Ready, status: "True", lastHeartbeatTime: {{ Now | Quote }}}]'
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-start}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - jq: {key: .metadata.deletionTimestamp, operator: DoesNotExist}
      - jq: {key: .status.phase, operator: In, values: [Pending]}
      - jq: {key: '.metadata.annotations["pytest-yunikorn/no-status"]', operator: DoesNotExist}
  steps:
    - patch:
        subresource: status
        root: status
        type: strategic
        # The pod ends after the duration in its annotation, or else after the `sleep` that its only container runs,
        # unless a kubelet would restart that. Status times are whole seconds, so the container's id has the exact end.
        template: |
          {{ $now := Now }}
          {{ $sleep := get (or .metadata.annotations dict) "pytest-yunikorn/sleep" }}
          {{ if and (not $sleep) (ne .spec.restartPolicy "Always") (eq (len .spec.containers) 1) }}
          {{ $container := first .spec.containers }}
          {{ $command := concat (or $container.command list) (or $container.args list) | join " " }}
          {{ if regexMatch `^((/bin/)?(ba)?sh -c )?(/bin/)?sleep \d{1,6}(\.\d+)?[smh]?$` $command }}
          {{ $sleep = regexFind `[\d.]+[smh]?$` $command }}
          {{ if regexMatch `\d$` $sleep }}{{ $sleep = print $sleep "s" }}{{ end }}
          {{ end }}
          {{ end }}
          phase: Running
          startTime: {{ $now | Quote }}
          conditions:
          - {type: Initialized, status: "True", lastTransitionTime: {{ $now | Quote }}}
          - {type: ContainersReady, status: "True", lastTransitionTime: {{ $now | Quote }}}
          - {type: Ready, status: "True", lastTransitionTime: {{ $now | Quote }}}
          containerStatuses:
          {{ range .spec.containers }}
          - name: {{ .name | Quote }}
            image: {{ .image | Quote }}
            {{ if $sleep }}
            containerID: "kwok://{{ now | dateModify $sleep | date "2006-01-02T15:04:05.000Z07:00" }}"
            {{ end }}
            ready: true
            restartCount: 0
            state: {running: {startedAt: {{ $now | Quote }}}}
            resources: {{ toJson (or .resources dict) }}
            allocatedResources: {{ toJson (or .resources.requests dict) }}
          {{ end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-wake}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - jq: {key: .metadata.deletionTimestamp, operator: DoesNotExist}
      - jq: {key: .status.phase, operator: In, values: [Running]}
      - jq: {key: '.status.containerStatuses[0].containerID', operator: Exists}
  delay:
    durationMilliseconds: 0
    durationFrom:
      jq: {expression: '.status.containerStatuses[0].containerID | ltrimstr("kwok://")'}
  steps:
    - patch:
        subresource: status
        root: status
        type: strategic
        template: |
          phase: Succeeded
          conditions: [{type: Ready, status: "False"}, {type: ContainersReady, status: "False"}]
          containerStatuses:
          {{ range .spec.containers }}
          - name: {{ .name | Quote }}
            image: {{ .image | Quote }}
            ready: false
            restartCount: 0
            state: {terminated: {exitCode: 0, reason: Completed, finishedAt: {{ Now | Quote }}}}
          {{ end }}
---
# A stage cannot see its node, so the client that resizes a pod annotates it with whether the node is large enough.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-resize}
spec:
  weight: 1 # It takes precedence over pod-wake, which has none.
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - jq: {key: .metadata.deletionTimestamp, operator: DoesNotExist}
      - jq: {key: .status.phase, operator: In, values: [Running]}
      - jq: {key: '.metadata.annotations["pytest-yunikorn/resize"]', operator: In, values: [Feasible]}
      - jq:
          key: '[.spec.containers[].resources.requests] == [.status.containerStatuses[].resources.requests] | tostring'
          operator: In
          values: ["false"]
  steps:
    - patch:
        subresource: status
        root: status
        type: strategic
        template: |
          resize: null
          conditions: [{type: PodResizePending, $patch: delete}]
          containerStatuses:
          {{ range $index, $container := .spec.containers }}
          {{ $status := deepCopy (index $.status.containerStatuses $index) }}
          {{ $_ := set $status "resources" $container.resources }}
          - {{ set $status "allocatedResources" $container.resources.requests | toJson }}
          {{ end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-refuse-resize}
spec:
  weight: 1
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - jq: {key: .metadata.deletionTimestamp, operator: DoesNotExist}
      - jq: {key: '.metadata.annotations["pytest-yunikorn/resize"]', operator: In, values: [Infeasible]}
      - jq: {key: '.status.conditions[] | select(.type == "PodResizePending") | .type', operator: DoesNotExist}
      - jq:
          key: '[.spec.containers[].resources.requests] == [.status.containerStatuses[].resources.requests] | tostring'
          operator: In
          values: ["false"]
  steps:
    - patch:
        subresource: status
        root: status
        type: strategic
        template: 'conditions: [{type: PodResizePending, status: "True", reason: Infeasible}]'
---
# A sleep pod ignores SIGTERM, so it takes its whole grace period. With none left, only a finalizer
# keeps the pod, and it is left as it is.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-stop}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - jq: {key: '(.metadata.deletionGracePeriodSeconds // 0) > 0 | tostring', operator: In, values: ["true"]}
  delay:
    durationMilliseconds: 0
    durationFrom:
      jq: {expression: '"\(.metadata.deletionGracePeriodSeconds)s"'}
  steps:
    - delete: true
