# selector simulate examples/simulation/scenario.yaml
version: 1
name: A slowdown and an error storm
seconds: 600
policies: [adaptive.yaml, multi-factor.yaml]
arrivals: {rate: 6}  # or {trace: trace.csv, speed: 2}
providers:  # the policies are not told about slots
  - {model: quick, ttft_ms: 200, tpot_ms: 6, slots: 4}
  - {model: cheap, ttft_ms: 350, tpot_ms: 15, slots: 14}
  - {model: roomy, ttft_ms: 600, tpot_ms: 22, slots: 40}
incidents:
  - {kind: slow, model: cheap, from_s: 120, to_s: 280, factor: 8}
  - {kind: errors, model: quick, from_s: 380, to_s: 500, share: 0.4}
