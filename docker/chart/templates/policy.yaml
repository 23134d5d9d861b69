{{- $policy := .Values.policy }}
{{- if and $policy.configMap (or $policy.text $policy.files) }}
{{- fail "Give policy.configMap, or policy.text with any policy.files, but not both." }}
{{- end }}
{{- if not $policy.configMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "selector.metadata" (dict "root" . "process" "policy") | nindent 2 }}
data:
  policy.yaml: {{ required "Give the policy, with --set-file policy.text=policy.yaml or in policy.configMap." $policy.text | toJson }}
  {{- range $name, $text := $policy.files }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
{{- end }}
