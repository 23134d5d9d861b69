# Routes that call models, through an OpenAI-style gateway that knows these two names.
version: v0.3
global:
  integrations:
    looper:
      # A proxy that serves every model by its name. Not `selector gateway`, which would count each call again.
      endpoint: ${GATEWAY_URL:-http://127.0.0.1:4000/v1/chat/completions}
providers:
  models:
    - {name: small, pricing: {prompt_per_1m: 0.1, completion_per_1m: 0.4}}
    - {name: large, pricing: {prompt_per_1m: 2, completion_per_1m: 8}}
routing:
  decisions:
    - name: cascade  # the large model answers only when the small one is unsure
      priority: 1
      modelRefs: [{model: small}, {model: large}]
      algorithm: {type: confidence, confidence: {escalation_order: declared}}
    - name: panel  # both answer, and the large one combines them
      modelRefs: [{model: small}, {model: large}]
      algorithm: {type: fusion, fusion: {model: large, analysis_mode: one_call}}
