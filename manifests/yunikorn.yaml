# What YuniKorn needs in any cluster. On `local` its programs authenticate as these service accounts.
apiVersion: v1
kind: Namespace
metadata: {name: yunikorn}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: yunikorn-scheduler, namespace: yunikorn}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: yunikorn-admission-controller, namespace: yunikorn}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: yunikorn-scheduler}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, update, delete]}
  # 1.6 watches the config maps of every namespace.
  - {apiGroups: [""], resources: [namespaces, configmaps], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
  # Builds after 1.9 do not start until they have listed these.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates, resourceslices, deviceclasses, devicetaintrules]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: yunikorn-admission-controller}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get, list, watch, create, patch, update, delete]
  # 1.6 watches the config maps of every namespace.
  - {apiGroups: [""], resources: [namespaces, configmaps], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: yunikorn, namespace: yunikorn}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: yunikorn, namespace: yunikorn}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: yunikorn}
subjects:
  - {kind: ServiceAccount, name: yunikorn-scheduler, namespace: yunikorn}
  - {kind: ServiceAccount, name: yunikorn-admission-controller, namespace: yunikorn}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: yunikorn-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yunikorn-scheduler"}
subjects: [{kind: ServiceAccount, name: yunikorn-scheduler, namespace: yunikorn}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: yunikorn-as-kube-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects: [{kind: ServiceAccount, name: yunikorn-scheduler, namespace: yunikorn}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: yunikorn-as-volume-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects: [{kind: ServiceAccount, name: yunikorn-scheduler, namespace: yunikorn}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: yunikorn-admission-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yunikorn-admission-controller"}
subjects: [{kind: ServiceAccount, name: yunikorn-admission-controller, namespace: yunikorn}]
---
# The admission controller shares the API server's network, on kind as on `local`.
apiVersion: v1
kind: Service
metadata: {name: yunikorn-admission-controller-service, namespace: yunikorn}
spec: {type: ExternalName, externalName: localhost}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: yunikorn-configs, namespace: yunikorn}
data:
  admissionController.webHook.schedulerServiceAddress: 127.0.0.1:9080
  service.placeholderImage: registry.k8s.io/pause:3.10.1
  queues.yaml: |
    partitions:
      - name: default
        placementrules:
          - {name: provided, create: false}
          - {name: tag, value: namespace, create: true}
        queues:
          - {name: root, submitacl: "*", queues: []}
