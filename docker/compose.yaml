# A whole farm on this machine. From this directory:
#   docker compose up -d --scale worker=4
#   docker compose cp coordinator:/keys/client.key .
#   export FXFARM_URL=tcp://127.0.0.1:7450 FXFARM_KEY_FILE=$PWD/client.key
name: fxfarm

# With no `image`: the services' builds run side by side, and would clash over one tag. They share all layers.
x-fxfarm: &fxfarm
  build: {context: .., dockerfile: docker/Dockerfile}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 30s

x-checks: &checks {interval: 10s, timeout: 6s, retries: 3, start_period: 10s}

services:
  # Makes the keys once. Workers get a volume of their own, since they must not see the signing key.
  keys:
    <<: *fxfarm
    restart: "no"
    entrypoint: [sh, -ec]
    command:
      - |
        fxfarm keygen /keys --if-missing --name client
        fxfarm keygen /keys --if-missing --name health --role read-only --namespace health
        fxfarm keygen /keys --if-missing --name worker --role worker --out /worker-key/worker.key
    volumes: ["keys:/keys", "worker-key:/worker-key"]

  redis:
    image: redis:7.0-alpine
    command: [redis-server, --dir, /data, --protected-mode, "no", --maxmemory, 2gb, --maxmemory-policy, allkeys-lru]
    restart: unless-stopped
    networks: [store]
    volumes: ["cache:/data"]
    healthcheck:
      <<: *checks
      test: [CMD, redis-cli, ping]

  coordinator:
    <<: *fxfarm
    command: [serve, --listen, "tcp://0.0.0.0:7450", --http, "0.0.0.0:7451", --keys, /keys, --workers, "0"]
    environment:
      FXFARM_REDIS: redis://redis:6379
    ports: ["127.0.0.1:7450:7450", "127.0.0.1:7451:7451"]
    networks: [default, store]
    volumes: ["keys:/keys"]
    depends_on:
      keys: {condition: service_completed_successfully}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, fxfarm, status, --url, "tcp://127.0.0.1:7450", --key-file, /keys/health.key]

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
    # Healthy while the coordinator lists a worker on this host.
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, 'fxfarm status | grep -q "^$$(hostname):"']

networks:
  store: {internal: true}

volumes:
  keys:
  worker-key:
  cache:
