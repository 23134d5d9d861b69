# Three tiers of model and three tasks, each with its own quality floor. All figures are made up.
# Try it: selector replay examples/three-tiers.jsonl --config examples/three-tiers.yaml
version: v0.3
providers:
  models:
    - name: fast-small
      pricing: {prompt_per_1m: 0.15, completion_per_1m: 0.6}
      backend_refs:
        - {name: us-main, region: us}
    - name: balanced
      pricing: {prompt_per_1m: 1, completion_per_1m: 4, cached_input_per_1m: 0.1}
      backend_refs:
        - {name: eu-main, region: eu, priority: 1, max_inflight: 200}
        - {name: eu-backup, region: eu, rpm: 600}
    - name: deep-reasoning
      pricing: {prompt_per_1m: 5, completion_per_1m: 25}
      backend_refs:
        - {name: us-main, region: us}

evaluation:
  benchmarks:
    - id: example/tasks@1
      metrics: [{id: triage}, {id: invoices}, {id: migration}]
  indices:
    - {id: example/triage@1, components: [{benchmark: example/tasks@1, metric: triage, weight: 1}]}
    - {id: example/invoices@1, components: [{benchmark: example/tasks@1, metric: invoices, weight: 1}]}
    - {id: example/migration@1, components: [{benchmark: example/tasks@1, metric: migration, weight: 1}]}
  records:
    - {model: fast-small, benchmark: example/tasks@1, metrics: {triage: 0.88, migration: 0.61}}
    - {model: balanced, benchmark: example/tasks@1, metrics: {triage: 0.93, invoices: 0.985, migration: 0.92}}
    - {model: deep-reasoning, benchmark: example/tasks@1, metrics: {triage: 0.95, invoices: 0.99, migration: 0.96}}

routing:
  modelCards:
    - {name: fast-small, context_window_size: 32000, capabilities: [tools]}
    - {name: balanced, context_window_size: 128000, capabilities: [tools, vision, json_schema]}
    - {name: deep-reasoning, context_window_size: 256000, capabilities: [tools, vision, json_schema]}
  decisions:
    - name: support-triage
      priority: 1  # also serves requests that name no route
      modelRefs: &tiers [{model: fast-small}, {model: balanced}, {model: deep-reasoning}]
      algorithm:
        type: multi_factor
        multi_factor:
          quality: {index: example/triage@1, min_score: 85}
          weights: {quality: 0.25, cost: 0.35, latency: 0.3, health: 0.1}
          normalization: ratio
          latency_metric: ttft
    - name: eu-invoice
      modelRefs: *tiers
      algorithm:
        type: multi_factor
        multi_factor:
          quality: {index: example/invoices@1, min_score: 98}
          weights: {quality: 0.45, cost: 0.15, latency: 0.2, health: 0.2}
          normalization: ratio
          latency_metric: ttft
          on_no_candidates: fail
    - name: code-migration
      modelRefs: *tiers
      algorithm:
        type: multi_factor
        multi_factor:
          quality: {index: example/migration@1, min_score: 90}  # at 95, deep-reasoning takes over
          weights: {quality: 0.6, cost: 0.1, latency: 0.1, health: 0.2}
          normalization: ratio
          latency_metric: total
