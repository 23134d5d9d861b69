{{/* Those that take a dict want `root`, the chart's context, and `process`: worker, runner or gateway. */}}

{{- define "selector.name" -}}
{{ .root.Release.Name | trunc 46 | trimSuffix "-" }}-{{ .process }}
{{- end }}

{{- define "selector.processes" -}}
worker{{ if .Values.runner.enabled }} runner{{ end }}{{ if .Values.gateway.enabled }} gateway{{ end }}
{{- end }}

{{- define "selector.matchLabels" -}}
app.kubernetes.io/name: {{ .root.Chart.Name }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .process }}
{{- end }}

{{- define "selector.metadata" -}}
name: {{ include "selector.name" . }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "selector.matchLabels" . | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{/* Helm reads every number as a float, and would print a million as 1e+06. */}}
{{- define "selector.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}

{{/* Options are variables and not flags, so that `selector doctor` in a pod sees what its process sees. */}}
{{- define "selector.optionVariables" -}}
{{- range $name, $value := . }}
{{- if has $name (list "sasl-password" "tls-key-password" "http-token") }}
{{- fail (printf "The option %s is a secret. Put SELECTOR_%s in a Secret, and name that in `secrets`." $name (upper (replace "-" "_" $name))) }}
{{- end }}
{{- if has $name (list "broker" "topic-prefix" "group" "config" "http" "no-jobs" "standalone" "process") }}
{{- fail (printf "The chart sets the option %s itself. See `kafka` and `policy` in values.yaml." $name) }}
{{- end }}
{{- if kindIs "slice" $value }}
{{- /* Paths are split at colons, and other lists at spaces. */}}
{{- $value = join (ternary ":" " " (eq $name "catalog")) $value }}
{{- end }}
- name: SELECTOR_{{ upper (replace "-" "_" $name) }}
  value: {{ include "selector.text" $value | quote }}
{{- end }}
{{- end }}

{{/*
The longest that each process takes after SIGTERM, and at least 5 s more. It also wants `options`.
A worker drains for 6 s and closes in 1.5 s. A runner closes in 2.5 s after its grace. A gateway waits in preStop,
drains, closes its connections in 5 s, and writes its last reports in 5 s.
*/}}
{{- define "selector.gracePeriod" -}}
{{- if eq .process "worker" -}}
15
{{- else if eq .process "runner" -}}
{{ add (dig "grace-seconds" 3 .options | ceil) 10 }}
{{- else -}}
{{ add .root.Values.gateway.preStopSeconds (dig "drain-timeout" 300 .options | ceil) 15 }}
{{- end }}
{{- end }}
