# Kafka on 127.0.0.1:9092, and two workers on ports 8081 and 8082.
name: route-selector

x-worker: &worker
  build: {context: .., dockerfile: docker/Dockerfile}
  read_only: true
  restart: on-failure
  environment: {SELECTOR_BROKER: "kafka:19092"}
  volumes: ["../examples/quickstart.yaml:/etc/selector/policy.yaml:ro"]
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
    <<: *worker
    command: [run, --worker-id, worker-1]
    ports: ["127.0.0.1:8081:8080"]

  worker-2:
    <<: *worker
    command: [run, --worker-id, worker-2]
    ports: ["127.0.0.1:8082:8080"]
