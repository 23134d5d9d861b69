# Routes by what the prompt says, and keeps personal data on our own hardware.
# It needs the encoder extra: pip install 'route-selector[encoder]'
version: v0.3
providers:
  defaults: {model: small}
  models:
    - name: small
    - name: coder
    - name: large
routing:
  modelCards:
    - {name: small, data_classes: [public, pii]}
    - {name: coder, data_classes: [public]}
    - {name: large, data_classes: [public]}
  signals:
    domains:
      - name: computer science
        description: Programming, debugging and software design
      - name: law
        description: Contracts, courts and legal rights
    embeddings:
      - name: billing
        threshold: 0.45
        candidates:
          - I was charged twice
          - How do I get a refund?
          - Where can I find my invoice?
    reasks:
      - {name: repeated, threshold: 0.8}
    pii:
      - {name: strict}
  decisions:
    - name: second_try
      priority: 40
      rules: {type: reask, name: repeated}
      modelRefs: [{model: large}, {model: small}]
    - name: billing
      priority: 30
      rules: {type: embedding, name: billing}
      modelRefs: [{model: small}]
    - name: code
      priority: 20
      rules: {type: domain, name: computer science}
      modelRefs: [{model: coder}, {model: small}]
    - name: legal
      priority: 10
      rules: {type: domain, name: law}
      modelRefs: [{model: large}, {model: small}]
guards:
  - when: {type: pii, name: strict}
    require: {data_class: pii}
