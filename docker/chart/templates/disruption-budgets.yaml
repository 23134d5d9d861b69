{{- range $process := splitList " " (include "selector.processes" .) }}
{{- $context := dict "root" $ "process" $process }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "selector.metadata" $context | nindent 2 }}
spec:
  maxUnavailable: {{ (get $.Values $process).maxUnavailable }}
  # Without Kafka no worker is ready, and that must not stop a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "selector.matchLabels" $context | nindent 6 }}
{{- end }}
