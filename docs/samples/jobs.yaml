apiVersion: batch/v1
kind: Job
metadata: {name: etl}
spec:
  parallelism: 4
  template:
    metadata:
      labels: {applicationId: etl, queue: root.etl}
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: etl
          image: example.com/etl
          resources: {requests: {cpu: "2"}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  template:
    metadata:
      labels: {applicationId: train, queue: root.training}
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: train
          image: example.com/train
          resources: {limits: {nvidia.com/gpu: 2}}
