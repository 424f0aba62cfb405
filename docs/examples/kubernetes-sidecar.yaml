# ClickHouse with the server as a sidecar. Not run on a cluster.
# The Secret clickhouse-backup holds S3_ACCESS_KEY, S3_SECRET_KEY, API_USERNAME and API_PASSWORD.
apiVersion: v1
kind: Service
metadata:
  name: clickhouse
spec:
  clusterIP: None
  selector: {app: clickhouse}
  ports:
    - {name: native, port: 9000}
    - {name: backup, port: 7171}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: clickhouse
spec:
  serviceName: clickhouse
  replicas: 1
  selector:
    matchLabels: {app: clickhouse}
  template:
    metadata:
      labels: {app: clickhouse}
    spec:
      enableServiceLinks: false
      securityContext: {runAsUser: 101, runAsGroup: 101, fsGroup: 101}
      containers:
        - name: clickhouse
          image: clickhouse/clickhouse-server:25.8
          volumeMounts:
            - {name: data, mountPath: /var/lib/clickhouse}
        - name: backup
          image: clickhouse-backup:local # built from the Dockerfile
          args: [server]
          envFrom:
            - secretRef: {name: clickhouse-backup}
          env:
            - {name: API_LISTEN, value: "0.0.0.0:7171"}
            - {name: API_CREATE_INTEGRATION_TABLES, value: "true"}
            - {name: REMOTE_STORAGE, value: s3}
            - {name: S3_BUCKET, value: my-backups}
            - {name: S3_PATH, value: "backup/shard-{shard}"} # the server must define the macro
            - {name: S3_ACL, value: ""}
            - {name: BACKUPS_TO_KEEP_LOCAL, value: "-1"}
            - {name: BACKUPS_TO_KEEP_REMOTE, value: "14"}
          ports:
            - {name: backup, containerPort: 7171}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            # The same path as in ClickHouse's container: backups are hard links to its files.
            - {name: data, mountPath: /var/lib/clickhouse}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
