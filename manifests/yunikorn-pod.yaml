# Runs either of YuniKorn's programs on kind. The name, image and node are filled in.
# It is a bare pod that never restarts, so that a crash stays visible.
apiVersion: v1
kind: Pod
metadata:
  namespace: yunikorn
  labels: {app: yunikorn}
spec:
  hostNetwork: true
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  tolerations: [{operator: Exists}]
  containers:
    - {name: yunikorn, imagePullPolicy: Never}
