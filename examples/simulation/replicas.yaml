version: v0.3
providers:
  models:
    - name: llama
      pricing: {prompt_per_1m: 0.2, cached_input_per_1m: 0.02, completion_per_1m: 0.6}
      backend_refs: [{name: gpu-1}, {name: gpu-2}, {name: gpu-3}, {name: gpu-4}]
routing:
  decisions:
    - name: chat
      modelRefs: [{model: llama}]
      algorithm:
        type: adaptive
        adaptive: {ttft_target_ms: 1000}
