# A nightly backup of every shard, through the sidecars of kubernetes-sidecar.yaml. Not run on a cluster.
# The cluster "main" is in ClickHouse's remote_servers, under host names that this pod can resolve.
# The Secret clickhouse-login holds CLICKHOUSE_USERNAME and CLICKHOUSE_PASSWORD.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: clickhouse-backup
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      activeDeadlineSeconds: 82800
      template:
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          securityContext: {runAsUser: 101, runAsGroup: 101}
          containers:
            - name: backup
              image: clickhouse-backup:local # built from the Dockerfile
              # Each retry of a Job has the same name, and so finishes only the shards that failed.
              args: [cluster, create_remote, --cluster, main, --verify, "$(JOB_NAME)"]
              envFrom:
                - secretRef: {name: clickhouse-backup}
                - secretRef: {name: clickhouse-login}
              env:
                - {name: CLICKHOUSE_HOST, value: clickhouse}
                - name: JOB_NAME
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
