# selector simulate examples/simulation/caches.yaml
version: 1
name: Conversations on four servers with caches
seconds: 240
miss_ttft_ms: 1000
policies: [replicas.yaml]
arrivals:
  rate: 12
  input_tokens: 1200  # of each new message
  output_tokens: 200
  conversations: {system_prompts: 16, system_tokens: 3000, turns: 6, turn_seconds: 12}
providers:  # one entry serves for all the model's deployments, and each gets a cache of its own
  - model: llama
    batching: {cache_tokens: 400000}
incidents:
  - {kind: slow, model: llama, deployment: gpu-1, from_s: 120, to_s: 170, factor: 3}
baselines:
  cache_aware: {balance_abs_threshold: 8}
  llm_d: {active_request_weight: 1}
