apiVersion: v2
name: route-selector
description: Workers, job runners and a gateway that choose the LLM and the deployment for each request, over Kafka
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
