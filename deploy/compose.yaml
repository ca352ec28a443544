# Two replicas on one PostgreSQL. From this folder:
#   echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" > .env
#   docker compose run --rm --no-deps first credentials /credentials --host NAME_OF_THIS_MACHINE
#   docker compose up --detach
#   docker compose cp first:/credentials/token . && docker compose cp first:/credentials/certificate.pem .
name: tiebreak

x-replica: &replica
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    TIEBREAK_DB: postgresql://tiebreak@database/tiebreak
    PGPASSWORD: ${POSTGRES_PASSWORD:?put it in .env}
  volumes:
    - credentials:/credentials
  depends_on:
    database:
      condition: service_healthy
  restart: unless-stopped
  # The server ends within 30 s of SIGTERM.
  stop_grace_period: 45s

services:
  first:
    <<: *replica
    ports: ["50051:50051", "8050:8050"]
  second:
    <<: *replica
    ports: ["50052:50051", "8051:8050"]
  database:
    image: postgres:15
    environment:
      POSTGRES_USER: tiebreak
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "tiebreak"]
      interval: 5s
      retries: 12
    restart: unless-stopped

volumes:
  credentials:
  database:
