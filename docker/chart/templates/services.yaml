{{- range $process := splitList " " (include "selector.processes" .) }}
{{- $context := dict "root" $ "process" $process }}
{{- $service := (get $.Values $process).service }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "selector.metadata" $context | nindent 2 }}
  {{- if and $service $service.annotations }}
  annotations:
    {{- toYaml $service.annotations | nindent 4 }}
  {{- end }}
spec:
  {{- if $service }}
  type: {{ $service.type }}
  {{- else }}
  # Each pod has its own metrics, and they matter most when it is not ready.
  clusterIP: None
  publishNotReadyAddresses: true
  {{- end }}
  selector:
    {{- include "selector.matchLabels" $context | nindent 4 }}
  ports:
    - {name: http, port: {{ if $service }}{{ $service.port }}{{ else }}8080{{ end }}, targetPort: http}
{{- end }}
