# karpweb on PostgreSQL and Redis. There are no default secrets, so begin with:
#
#   for name in KARPWEB_SECRET_KEY POSTGRES_PASSWORD REDIS_PASSWORD; do
#     echo "$name=$(openssl rand -hex 32)"
#   done > .env
#   docker compose up --build --detach --wait
#   docker compose exec web karpweb user create admin --role admin
#
# The cluster is simulated until SETUP_ARGUMENTS names a real one; see docs/install.md.
name: karpweb

x-karpweb: &karpweb
  image: karpweb:local
  pull_policy: never
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["${CONFIG_DIR:-./deploy/config}:/config:ro"]
  # Any further KARPWEB_* setting in .env reaches every process.
  env_file: [{path: .env, required: false}]
  environment:
    KARPWEB_SECRET_KEY: ${KARPWEB_SECRET_KEY:?set it in .env; see the top of docker-compose.yml}
    KARPWEB_DATABASE_URL: postgres://karpweb:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/karpweb
    KARPWEB_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    KARPWEB_ALLOWED_HOSTS: web,${KARPWEB_ALLOWED_HOSTS:-}
    KARPWEB_HEALTH_FILE: /tmp/alive

x-process: &process
  <<: *karpweb
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    setup: {condition: service_completed_successfully}
    redis: {condition: service_healthy}
  healthcheck:
    test: [CMD-SHELL, 'test -n "$$(find "$$KARPWEB_HEALTH_FILE" -mmin -1)"']
    interval: 10s
    start_period: 60s

services:
  setup:
    <<: *karpweb
    build: .
    command: setup ${SETUP_ARGUMENTS:---simulated}
    depends_on:
      postgres: {condition: service_healthy}

  web:
    <<: *process
    command: [web, --host=0.0.0.0, --port=8000, --processes=2]
    ports: ["127.0.0.1:${WEB_PORT:-8000}:8000"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/readyz", timeout=8)
      interval: 10s
      timeout: 10s
      start_period: 60s

  worker:
    <<: *process
    command: [worker, --queue=default]

  worker-heavy:
    <<: *process
    command: [worker, --queue=heavy, --concurrency=4]

  beat:
    <<: *process
    command: [beat]

  observer:
    <<: *process
    command: [observer]

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: karpweb
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that initialises a new volume listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=karpweb]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:8-alpine
    restart: unless-stopped
    # Messages only wake workers, so nothing is saved.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

volumes:
  postgres:
