# Set JUROR_PASSWORD, JUROR_INTAKE_TOKEN, JUROR_READ_TOKEN and JUROR_REDACT_KEY to long runs of
# letters and digits, and then:
# docker compose --file deploy/compose.yml up --detach --wait
name: juror

x-juror: &juror
  image: ${JUROR_IMAGE:-juror}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  volumes: ["${JUROR_CONFIG_FOLDER:-./config}:/etc/juror:ro"]
  depends_on:
    postgres: {condition: service_healthy}
    rabbitmq: {condition: service_healthy}

x-servers: &servers
  JUROR_STORE: postgres://juror:${JUROR_PASSWORD:?}@postgres/juror
  JUROR_BROKER: amqp://juror:${JUROR_PASSWORD:?}@rabbitmq/%2f
  JUROR_REDACT_KEY: ${JUROR_REDACT_KEY:?}

services:
  rabbitmq:
    image: ${RABBITMQ_IMAGE:-rabbitmq:4.2}
    # Its data is kept by host name.
    hostname: rabbitmq
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: juror
      RABBITMQ_DEFAULT_PASS: ${JUROR_PASSWORD:?}
    ports: ["127.0.0.1:${RABBITMQ_PORT:-5672}:5672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5672"]
      interval: 5s
      start_period: 60s

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    restart: unless-stopped
    environment:
      POSTGRES_USER: juror
      POSTGRES_PASSWORD: ${JUROR_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, juror]
      interval: 5s
      start_period: 60s

  worker:
    <<: *juror
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      <<: *servers
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
      GEMINI_API_KEY:
      LANGFUSE_PUBLIC_KEY:
      LANGFUSE_SECRET_KEY:
    deploy: {replicas: 2}
    # A judge's `timeout_seconds`, and then time to store and publish.
    stop_grace_period: 90s

  intake:
    <<: *juror
    pull_policy: never
    command: [serve]
    environment:
      <<: *servers
      # Only the intake has tokens: for applications, for Prometheus and readers, and for reviewers.
      JUROR_INTAKE_TOKEN: ${JUROR_INTAKE_TOKEN:?}
      JUROR_READ_TOKEN: ${JUROR_READ_TOKEN:?}
      JUROR_REVIEW_TOKEN:
      JUROR_TOKEN:
      JUROR_LISTEN: 0.0.0.0:4318
      JUROR_GRPC_LISTEN: 0.0.0.0:4317
    ports:
      - 127.0.0.1:${INTAKE_PORT:-4318}:4318
      - 127.0.0.1:${INTAKE_GRPC_PORT:-4317}:4317
    stop_grace_period: 20s

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    secrets: [token]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${JUROR_PASSWORD:?}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/juror.json
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      start_period: 60s

secrets:
  token: {environment: JUROR_READ_TOKEN}

volumes: {rabbitmq: {}, postgres: {}, prometheus: {}, grafana: {}}
