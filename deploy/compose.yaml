# A cluster to try things on. docs/operations.md shows how to start it.
name: icesweep

x-icesweep: &icesweep
  image: icesweep:0.1.0
  build: { context: .., dockerfile: deploy/Dockerfile }
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]

x-coordinator: &coordinator
  <<: *icesweep
  command: [icesweep-coordinator, "--listen=0.0.0.0:7460", "--http-listen=0.0.0.0:7461"]
  environment:
    ICESWEEP_DATABASE_URL: postgres://icesweep:${PASSWORD:?}@postgres:5432/icesweep
    ICESWEEP_REDIS_URL: redis://redis:6379
    ICESWEEP_TOKENS: admin admin ${ADMIN_TOKEN:?}, worker worker ${WORKER_TOKEN:?}
  depends_on:
    postgres: { condition: service_healthy }

services:
  coordinator-1:
    <<: *coordinator
    ports: ["127.0.0.1:7460:7460", "127.0.0.1:7461:7461"]

  coordinator-2:
    <<: *coordinator
    ports: ["127.0.0.1:7470:7460", "127.0.0.1:7471:7461"]

  worker:
    <<: *icesweep
    command: [icesweep-worker, "--coordinator=http://coordinator-1:7460,http://coordinator-2:7460"]
    environment:
      ICESWEEP_TOKEN: ${WORKER_TOKEN:?}
      AWS_ENDPOINT_URL: http://minio:9000
      AWS_ACCESS_KEY_ID: icesweep
      AWS_SECRET_ACCESS_KEY: ${PASSWORD:?}
    # Large sorts spill there.
    volumes: ["/tmp"]
    deploy: { replicas: 2 }

  postgres:
    image: postgres:17
    environment: { POSTGRES_USER: icesweep, POSTGRES_PASSWORD: "${PASSWORD:?}" }
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: { test: [CMD, pg_isready, -h, 127.0.0.1, -U, icesweep], interval: 2s, retries: 30 }

  redis:
    image: redis:7

  minio:
    image: minio/minio
    command: [server, /data]
    environment: { MINIO_ROOT_USER: icesweep, MINIO_ROOT_PASSWORD: "${PASSWORD:?}" }
    volumes: ["minio:/data"]
    ports: ["127.0.0.1:9000:9000"]

volumes:
  postgres:
  minio:
