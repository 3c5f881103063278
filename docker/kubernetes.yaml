# Redis, two coordinators and a pool of workers. Push the image where the cluster can pull it, and then:
#   fxfarm keygen keys
#   kubectl create secret generic fxfarm-server --from-file=keys/server.key --from-file=keys/signing.key --from-file=keys/page.password --dry-run=client -o yaml | kubectl apply -f -
#   kubectl create secret generic fxfarm-redis --from-file=keys/redis.password --dry-run=client -o yaml | kubectl apply -f -
#   kubectl create secret generic fxfarm-allowed --from-file=keys/allowed --dry-run=client -o yaml | kubectl apply -f -
#   kubectl create secret generic fxfarm-worker --from-file=keys/worker.key --dry-run=client -o yaml | kubectl apply -f -
#   kubectl apply -f docker/kubernetes.yaml
# Each of these can be run again. After you issue or revoke a key, run the one for fxfarm-allowed.
# To upgrade, push the new image under a new tag, put that tag below, and apply again: nodes keep a tag that they have.
# Clients get keys/client.key, and the FXFARM_URL that the workers have below.
apiVersion: v1
kind: Service
metadata: {name: fxfarm-redis}
spec:
  clusterIP: None
  selector: {app: fxfarm-redis}
  ports: [{name: redis, port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: fxfarm-redis}
spec:
  serviceName: fxfarm-redis
  selector: {matchLabels: {app: fxfarm-redis}}
  template:
    metadata: {labels: {app: fxfarm-redis}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999}
      containers:
        - name: redis
          image: redis:7.0-alpine
          # The config comes on standard input, so that the password shows in no list of processes. The log of
          # writes has the name of a snapshot, so that Redis starts it from one that the volume holds already. It is
          # rewritten early enough for the old log and the new one to fit the volume together.
          args:
            - sh
            - -ec
            - |
              exec redis-server - <<END
              requirepass $(cat /redis-key/redis.password)
              dir /data
              appendonly yes
              appendfsync everysec
              appendfilename dump.rdb
              auto-aof-rewrite-percentage 40
              save ""
              maxmemory 2gb
              maxmemory-policy allkeys-lru
              END
          resources: {requests: {cpu: 250m, memory: 3Gi}}
          readinessProbe:
            exec: {command: [sh, -c, "REDISCLI_AUTH=$(cat /redis-key/redis.password) redis-cli ping | grep -q PONG"]}
          volumeMounts: [{name: cache, mountPath: /data}, {name: redis-key, mountPath: /redis-key}]
      volumes:
        - {name: redis-key, secret: {secretName: fxfarm-redis, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata: {name: cache}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: fxfarm-redis}
spec:
  podSelector: {matchLabels: {app: fxfarm-redis}}
  ingress: [{from: [{podSelector: {matchLabels: {app: fxfarm}}}]}]
---
# Each coordinator has a name of its own, because every worker connects to all of them. It is not ready until it has a
# worker, so the name must resolve before that.
apiVersion: v1
kind: Service
metadata: {name: fxfarm}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: fxfarm}
  ports: [{name: farm, port: 7450}, {name: http, port: 7451}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: fxfarm}
spec:
  serviceName: fxfarm
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: fxfarm}}
  template:
    metadata:
      labels: {app: fxfarm}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7451"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: coordinator
          image: fxfarm:0.1.0
          args: [serve, --listen, "tcp://0.0.0.0:7450", --http, "0.0.0.0:7451", --keys, /keys, --workers, "0"]
          env:
            - {name: FXFARM_REDIS, value: "redis://fxfarm-redis:6379"}
            - {name: FXFARM_REDIS_PASSWORD_FILE, value: /redis-key/redis.password}
            - {name: FXFARM_HTTP_HOSTS, value: "fxfarm,fxfarm-0.fxfarm,fxfarm-1.fxfarm"}
          ports: [{name: farm, containerPort: 7450}, {name: http, containerPort: 7451}]
          resources: {requests: {cpu: "1", memory: 2Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 6}
          volumeMounts:
            - {name: server, mountPath: /keys/server.key, subPath: server.key}
            - {name: server, mountPath: /keys/signing.key, subPath: signing.key}
            - {name: server, mountPath: /keys/page.password, subPath: page.password}
            - {name: redis-key, mountPath: /redis-key}
            # A whole directory, so that a change of the secret revokes a key without a restart.
            - {name: allowed, mountPath: /keys/allowed}
      volumes:
        - {name: server, secret: {secretName: fxfarm-server, defaultMode: 0440}}
        - {name: redis-key, secret: {secretName: fxfarm-redis, defaultMode: 0440}}
        - {name: allowed, secret: {secretName: fxfarm-allowed}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: fxfarm-worker}
spec:
  replicas: 4
  selector: {matchLabels: {app: fxfarm-worker}}
  template:
    metadata: {labels: {app: fxfarm-worker}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: worker
          image: fxfarm:0.1.0
          args: [worker, --slots, "2"]
          env:
            - {name: FXFARM_URL, value: "tcp://fxfarm-0.fxfarm:7450,tcp://fxfarm-1.fxfarm:7450"}
            - {name: FXFARM_KEY_FILE, value: /worker-key/worker.key}
          # The limit leaves room for one training graph of --max-nodes.
          resources: {requests: {cpu: "2", memory: 1Gi}, limits: {memory: 10Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: key, mountPath: /worker-key}, {name: tmp, mountPath: /tmp}]
      volumes:
        - {name: key, secret: {secretName: fxfarm-worker, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
