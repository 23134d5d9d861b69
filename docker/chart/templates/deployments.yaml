{{- range $process := splitList " " (include "selector.processes" .) }}
{{- $own := get $.Values $process }}
{{- $options := mergeOverwrite (deepCopy ($.Values.options | default dict)) ($own.options | default dict) }}
{{- $context := dict "root" $ "process" $process "options" $options }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "selector.metadata" $context | nindent 2 }}
spec:
  {{- if not (dig "autoscaling" "enabled" false $own) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # Longer than the startup probe allows.
  progressDeadlineSeconds: 900
  selector:
    matchLabels:
      {{- include "selector.matchLabels" $context | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "selector.matchLabels" $context | nindent 8 }}
        {{- with $own.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- /* No checksum of the policy: a change is reloaded, and must not restart the pods. */}}
      annotations:
        {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080" }}
        {{- toYaml (mergeOverwrite $scrape ($own.podAnnotations | default dict)) | nindent 8 }}
    spec:
      # A Service named selector-http would otherwise set variables that begin as the options' do.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ include "selector.gracePeriod" $context }}
      {{- with $.Values.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "selector.matchLabels" $context | nindent 14 }}
      {{- range $key := list "nodeSelector" "tolerations" "affinity" }}
      {{- with get $own $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: {{ $process }}
          image: "{{ $.Values.image.repository }}:{{ include "selector.text" ($.Values.image.tag | default $.Chart.AppVersion) }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [selector]
          args: {{ get (dict "worker" "[run, --no-jobs]" "runner" "[jobs]" "gateway" "[gateway]") $process }}
          env:
            - {name: SELECTOR_PROCESS, value: {{ $process }}}
            - {name: SELECTOR_CONFIG, value: /etc/selector/policy.yaml}
            - {name: SELECTOR_HTTP, value: "0.0.0.0:8080"}
            - {name: SELECTOR_BROKER, value: {{ quote $.Values.kafka.broker }}}
            - {name: SELECTOR_TOPIC_PREFIX, value: {{ quote $.Values.kafka.topicPrefix }}}
            {{- with $.Values.kafka.group }}
            - {name: SELECTOR_GROUP, value: {{ quote . }}}
            {{- end }}
            - {name: HF_HOME, value: /var/cache/selector/huggingface}
            - {name: XDG_CACHE_HOME, value: /var/cache/selector}
            {{- include "selector.optionVariables" $options | trim | nindent 12 }}
            {{- with $.Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with $.Values.secrets }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          # Ten minutes, because a policy's models are downloaded before the port opens.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          # /health does not depend on Kafka, so an outage restarts nothing.
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 3
          {{- if $own.preStopSeconds }}
          # SIGTERM closes the port at once, and the Service takes a moment to stop sending calls to it.
          lifecycle:
            preStop:
              exec:
                command: [sleep, {{ quote $own.preStopSeconds }}]
          {{- end }}
          resources:
            {{- toYaml ($own.resources | default dict) | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The whole folder, because Kubernetes never updates a file that is mounted by itself.
            - {name: policy, mountPath: /etc/selector, readOnly: true}
            - {name: model-cache, mountPath: /var/cache/selector}
            - {name: tmp, mountPath: /tmp}
            {{- if $.Values.kafka.filesSecret }}
            - {name: kafka, mountPath: /etc/selector-kafka, readOnly: true}
            {{- end }}
            {{- with $.Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: policy
          configMap:
            name: {{ $.Values.policy.configMap | default (include "selector.name" (dict "root" $ "process" "policy")) | quote }}
        - name: model-cache
          {{- if $.Values.modelCache.claim }}
          persistentVolumeClaim: {claimName: {{ quote $.Values.modelCache.claim }}}
          {{- else }}
          emptyDir: {{ toJson ($.Values.modelCache.emptyDir | default dict) }}
          {{- end }}
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
        {{- with $.Values.kafka.filesSecret }}
        - name: kafka
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $.Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
