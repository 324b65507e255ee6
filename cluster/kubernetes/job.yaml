# One run on four GPU pods. It needs service.yaml and the secret `adscope`: see docs/cluster.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: adscope
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 12
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      # An evicted pod does not count against backoffLimit. Exit codes 2 (usage) and 3 (failed videos) would recur.
      - action: Ignore
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
      - action: FailJob
        onExitCodes: {containerName: adscope, operator: In, values: [2, 3]}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: adscope
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      subdomain: adscope
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: adscope
          image: adscope:0.1.0
          command: [/opt/adscope/share/adscope/cluster/pod.sh]
          args:
            - s3://adverts/corpus
            - --out=s3://adverts/lake
            - --device=cuda
            - --workers=16
            - --metrics=0.0.0.0:9464
            - --log-format=json
          env:
            # The same as completions and parallelism.
            - {name: PODS, value: "4"}
            - {name: SERVICE, value: adscope}
            - name: JOB_NAME
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
          # ADSCOPE_SECRET, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION.
          envFrom:
            - secretRef: {name: adscope}
          ports:
            - {name: peers, containerPort: 2101}
            - {name: metrics, containerPort: 9464}
          resources:
            requests: {cpu: "16", memory: 32Gi, ephemeral-storage: 50Gi, nvidia.com/gpu: 1}
            limits: {memory: 32Gi, nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
