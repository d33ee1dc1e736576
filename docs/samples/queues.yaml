partitions:
  - name: default
    preemption: {quotapreemptionenabled: true}
    placementrules:
      - name: provided
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: etl
            resources:
              max: {vcore: 6}
          - name: training
