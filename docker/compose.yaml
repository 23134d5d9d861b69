# Kafka on 127.0.0.1:9092, two workers on ports 8081 and 8082, and a job runner on 8083.
# With `--profile gateway`, also a gateway on 4000. POLICY names a file in POLICY_DIR.
name: route-selector

x-selector: &selector
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args: {EXTRAS: "${EXTRAS:-}"}
  read_only: true
  tmpfs: [/tmp]
  restart: on-failure
  environment:
    SELECTOR_BROKER: kafka:19092
    SELECTOR_CONFIG: /etc/selector/${POLICY:-quickstart.yaml}
    # These are passed on from your shell, if they are set there.
    OPENAI_API_KEY:
    ANTHROPIC_API_KEY:
    MODEL_URL:
  volumes:
    # The whole folder, because a file that is mounted by itself does not follow a rename.
    - ${POLICY_DIR:-../examples}:/etc/selector:ro
    - models:/var/cache/selector
  depends_on:
    kafka: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.1.2
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: OUTSIDE://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: OUTSIDE://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: OUTSIDE:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:19092", --list]
      interval: 5s
      timeout: 15s
      retries: 20

  worker-1:
    <<: *selector
    command: [run, --no-jobs, --worker-id, worker-1]
    ports: ["127.0.0.1:8081:8080"]
    stop_grace_period: 15s

  worker-2:
    <<: *selector
    command: [run, --no-jobs, --worker-id, worker-2]
    ports: ["127.0.0.1:8082:8080"]
    stop_grace_period: 15s

  runner:
    <<: *selector
    command: [jobs, --grace-seconds, "30"]
    ports: ["127.0.0.1:8083:8080"]
    stop_grace_period: 40s
    depends_on:
      worker-1: {condition: service_healthy}  # which creates the topics

  gateway:
    <<: *selector
    profiles: [gateway]
    # It takes calls without a key, so its port is published on loopback only.
    command: [gateway, --allow-anonymous, --drain-timeout, "30"]
    ports: ["127.0.0.1:4000:8080"]
    stop_grace_period: 45s
    depends_on:
      worker-1: {condition: service_healthy}

volumes:
  models:
