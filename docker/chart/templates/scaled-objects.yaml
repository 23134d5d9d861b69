{{- $kafka := .Values.kafka }}
{{- $group := $kafka.group | default $kafka.topicPrefix }}
{{- range $process := splitList " " (include "selector.processes" .) }}
{{- $scaling := (get $.Values $process).autoscaling }}
{{- if and $scaling $scaling.enabled }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
{{- fail (printf "%s.autoscaling.minReplicas is above its maxReplicas." $process) }}
{{- end }}
{{- $context := dict "root" $ "process" $process }}
{{- $isWorker := eq $process "worker" }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "selector.metadata" $context | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "selector.name" $context }}
  # Never zero: with no runner, workers refuse new jobs, so no lag would ever bring one back.
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      # Each change is a rebalance, which itself adds lag for a moment.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 60
        scaleDown:
          stabilizationWindowSeconds: {{ $.Values.keda.scaleDownSeconds }}
          policies:
            - {type: Pods, value: 1, periodSeconds: 120}
  triggers:
    - type: kafka
      metadata:
        {{- $own := dict "bootstrapServers" $kafka.broker "offsetResetPolicy" "earliest" "lagThreshold" $scaling.lagThreshold }}
        {{- $_ := set $own "consumerGroup" (ternary $group (printf "%s.jobs" $group) $isWorker) }}
        {{- $_ := set $own "topic" (printf "%s.%s" $kafka.topicPrefix (ternary "requests" "jobs" $isWorker)) }}
        {{- range $name, $value := mergeOverwrite $own ($.Values.keda.metadata | default dict) }}
        {{ $name }}: {{ include "selector.text" $value | quote }}
        {{- end }}
      {{- with $.Values.keda.authenticationRef }}
      authenticationRef:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
