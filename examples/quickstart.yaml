version: v0.3
providers:
  models:
    - name: small
      pricing: {prompt_per_1m: 0.15, completion_per_1m: 0.6}  # per million tokens
    - name: large
      pricing: {prompt_per_1m: 2.5, completion_per_1m: 10}
routing:
  modelCards:
    - {name: small, quality_score: 0.7, context_window_size: 32000, capabilities: [tools]}
    - {name: large, quality_score: 0.9, context_window_size: 128000, capabilities: [tools, vision]}
  decisions:  # the routes
    - name: chat
      modelRefs: [{model: small}, {model: large}]
      algorithm:
        type: multi_factor  # the best weighted score wins
        multi_factor:
          weights: {quality: 0.3, latency: 0.2, cost: 0.4, load: 0.1}
          latency_metric: ttft  # time to first token
          slo: {max_ttft_ms: 2000}  # pass over a model that is slower
