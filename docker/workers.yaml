# Workers alone, for a farm on another machine. From this directory, in a checkout of the farm's own commit:
#   FXFARM_URL=tcp://farm:7450 FXFARM_KEY_FILE=./node2.key docker compose -f workers.yaml up -d --build --force-recreate
name: fxfarm-workers

x-fxfarm: &fxfarm
  build: {context: .., dockerfile: docker/Dockerfile}
  pull_policy: build
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # The key file is closed to all but its owner, so root hands a copy to the workers' user.
  key:
    <<: *fxfarm
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    network_mode: none
    entrypoint: [install]
    command: [-o, fxfarm, -g, fxfarm, -m, "600", /given.key, /worker-key/worker.key]
    volumes:
      - {type: bind, source: "${FXFARM_KEY_FILE:?the key file of a worker}", target: /given.key, read_only: true}
      - worker-key:/worker-key

  worker:
    <<: *fxfarm
    command: [worker]
    environment:
      FXFARM_URL: "${FXFARM_URL:?the farm, as tcp://HOST:PORT}"
      FXFARM_KEY_FILE: /worker-key/worker.key
    volumes: ["worker-key:/worker-key:ro"]
    tmpfs: [/tmp]
    restart: unless-stopped
    stop_grace_period: 30s
    depends_on:
      key: {condition: service_completed_successfully}
    deploy: {replicas: 2}
    # Healthy while the coordinator lists a worker on this host. One of another build has the state "build ID".
    healthcheck:
      interval: 10s
      timeout: 6s
      retries: 3
      test: [CMD-SHELL, 'fxfarm status | grep "^$$(hostname):" | grep -qv " build "']

volumes:
  worker-key:
