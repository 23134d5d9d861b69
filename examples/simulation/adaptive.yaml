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
        type: adaptive
        adaptive: {ttft_target_ms: 2000}
