# Helm values with the queues of queues.yaml, but a lower maximum for root.etl.
yunikornDefaults:
  queues.yaml: |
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
                  max: {vcore: 2}
                properties: {quota.preemption.delay: 5s}
              - name: training
