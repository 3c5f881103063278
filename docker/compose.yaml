# A whole farm on this machine. From this directory:
#   docker compose up -d --build --scale worker=4
#   ./key issue me
#   export FXFARM_URL=tcp://127.0.0.1:7450 FXFARM_KEY_FILE=$PWD/me.key
# The variables below may be set in a file .env, here. docs/containers.md lists them.
name: fxfarm

# With no `image`: the services' builds run side by side, and would clash over one tag. They share all layers.
x-fxfarm: &fxfarm
  build: {context: .., dockerfile: docker/Dockerfile}
  pull_policy: build  # so that `up` never runs an image of earlier code
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 30s

x-checks: &checks {interval: 10s, timeout: 6s, retries: 3, start_period: 10s}

services:
  # Makes the keys once, and those that the farm itself needs again if they were revoked or lost.
  # Workers and Redis get volumes of their own, since they must not see the signing key. Redis runs as another user, so
  # its config is open to read, and holds only a hash. Its health check runs as root.
  keys:
    <<: *fxfarm
    restart: "no"
    entrypoint: [sh, -ec]
    command:
      - |
        fxfarm keygen /keys --if-missing --name client
        for file in /keys/health.key /worker-key/worker.key; do
          entry=/keys/allowed/$$(basename $$file .key).pub
          [ -e $$file ] && [ -e $$entry ] || rm -f $$file $$entry
        done
        fxfarm keygen /keys --if-missing --name health --role read-only --namespace health
        fxfarm keygen /keys --if-missing --name worker --role worker --out /worker-key/worker.key
        install -m 600 /keys/redis.password /redis-key/
        hash=$$(tr -d '\n' < /keys/redis.password | sha256sum | cut -c 1-64)
        echo "user default on #$$hash ~* &* +@all" > /redis-key/redis.conf
    volumes: ["keys:/keys", "worker-key:/worker-key", "redis-key:/redis-key"]

  redis:
    image: redis:7.0-alpine
    # The log of writes is synced each second. It has the name of a snapshot, so that Redis starts it from one that the
    # volume holds already, which it would otherwise ignore.
    command: [
      redis-server, /redis-key/redis.conf, --dir, /data,
      --appendonly, "yes", --appendfsync, everysec, --appendfilename, dump.rdb, --save, "",
      --maxmemory, "${REDIS_MEMORY:-2gb}", --maxmemory-policy, allkeys-lru,
    ]
    restart: unless-stopped
    networks: [store]
    volumes: ["cache:/data", "redis-key:/redis-key:ro"]
    depends_on:
      keys: {condition: service_completed_successfully}
    healthcheck:
      <<: *checks
      # redis-cli succeeds whatever the answer, and that is no PONG while Redis loads a large cache.
      start_period: 5m
      test: [CMD-SHELL, 'REDISCLI_AUTH=$$(cat /redis-key/redis.password) redis-cli ping | grep -q PONG']

  coordinator:
    <<: *fxfarm
    command: [serve, --listen, "tcp://0.0.0.0:7450", --http, "0.0.0.0:7451", --keys, /keys, --workers, "0"]
    environment:
      FXFARM_REDIS: redis://redis:6379
      FXFARM_REDIS_PASSWORD_FILE: /keys/redis.password
      FXFARM_HTTP_HOSTS: coordinator,${PAGE_HOSTS:-localhost}
    ports:
      - ${FARM_ADDRESS:-127.0.0.1}:${FARM_PORT:-7450}:7450
      - ${PAGE_ADDRESS:-127.0.0.1}:${PAGE_PORT:-7451}:7451
    networks: [default, store]
    volumes: ["keys:/keys"]
    depends_on:
      keys: {condition: service_completed_successfully}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *checks
      # Not the exit code, which also tells of Redis: a coordinator works without that.
      test: [CMD-SHELL, 'fxfarm status --url tcp://127.0.0.1:7450 --key-file /keys/health.key | grep -q ^coordinator']

  worker:
    <<: *fxfarm
    command: [worker]
    environment:
      FXFARM_URL: tcp://coordinator:7450
      FXFARM_KEY_FILE: /worker-key/worker.key
    volumes: ["worker-key:/worker-key:ro"]
    depends_on:
      coordinator: {condition: service_healthy}
    deploy: {replicas: 2}
    # Healthy while the coordinator lists a worker on this host. One of another build has the state "build ID".
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, 'fxfarm status | grep "^$$(hostname):" | grep -qv " build "']

networks:
  store: {internal: true}

volumes:
  keys:
  worker-key:
  redis-key:
  cache:
