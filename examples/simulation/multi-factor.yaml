version: v0.3
providers:
  models:
    - {name: quick, pricing: {prompt_per_1m: 0.6, completion_per_1m: 0.8}}
    - {name: cheap, pricing: {prompt_per_1m: 0.3, completion_per_1m: 0.5}}
    - {name: roomy, pricing: {prompt_per_1m: 0.9, completion_per_1m: 0.9}}
routing:
  decisions:
    - name: chat
      modelRefs: [{model: quick}, {model: cheap}, {model: roomy}]
      algorithm:
        type: multi_factor
        probe_rate: 0.02
        multi_factor: {weights: {latency: 1, load: 1, cost: 0.5}, latency_metric: ttft}
