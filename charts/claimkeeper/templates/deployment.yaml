{{- $name := include "claimkeeper.name" . }}
{{- $admits := include "claimkeeper.admits" . }}
{{- $usage := .Values.usage }}
{{- $queries := eq $usage.source "prometheus" }}
{{- /* Each is mounted at its own name. */}}
{{- $volumes := dict }}
{{- if and $admits .Values.webhook.certManager.enabled }}
{{- $_ := set $volumes "certificate" (dict "secret" (dict "secretName" (print $name "-webhook"))) }}
{{- end }}
{{- with get (get (dict "kubelet" $usage.kubelet "prometheus" $usage.prometheus) $usage.source | default dict) "caConfigMap" }}
{{- $_ := set $volumes "usage-ca" (dict "configMap" (dict "name" .)) }}
{{- end }}
{{- with and $queries $usage.prometheus.tokenSecret }}
{{- $_ := set $volumes "usage-token" (dict "secret" (dict "secretName" .)) }}
{{- end }}
{{- if and .Values.hostNetwork $admits (eq (int .Values.webhook.port) 10250) }}
{{- fail "with hostNetwork, webhook.port cannot be 10250, which is the kubelet's" }}
{{- end }}
{{- $headers := and $queries (or $usage.prometheus.headers $usage.prometheus.headersSecret) }}
apiVersion: apps/v1
kind: Deployment
{{ include "claimkeeper.metadata" (dict "root" . "namespace" .Release.Namespace) }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.hostNetwork }}
    # A further pod would need a further node for its ports.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "claimkeeper.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- mergeOverwrite (deepCopy .Values.podLabels) (include "claimkeeper.selector" . | fromYaml) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "claimkeeper.pod" . | nindent 6 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "claimkeeper.selector" . | nindent 14 }}
        {{- end }}
      # The pause below, and the 25 s that the operator gives a rewrite that has begun.
      terminationGracePeriodSeconds: 35
      containers:
        - name: operator
          {{- include "claimkeeper.container" . | nindent 10 }}
          args:
            - operator
            - --workers={{ .Values.workers }}
            - --log-format={{ .Values.logFormat }}
            - --http-addr=:{{ .Values.httpPort | default 8080 }}
            {{- with include "claimkeeper.scope" . | trim }}
            {{- nindent 12 . }}
            {{- end }}
            - --recovery={{ .Values.recovery.enabled }}
            - --max-lost={{ .Values.recovery.maxLost }}
            {{- with .Values.recovery.nodeTopologyKeys }}
            - --node-topology-keys={{ join "," . }}
            {{- end }}
            - --cleanup={{ .Values.cleanup.enabled }}
            - --max-kept={{ .Values.cleanup.maxKept }}
            - --hooks={{ include "claimkeeper.hooks" . }}
            - --snapshots={{ include "claimkeeper.snapshots" . }}
            - --migration={{ .Values.migration.enabled }}
            - {{ include "claimkeeper.image" . | print "--mover-image=" | quote }}
            - --max-migrations={{ .Values.migration.maxAtOnce | default 4 }}
            - --mover-pull-policy={{ .Values.image.pullPolicy }}
            {{- with .Values.migration.imagePullSecrets }}
            - --mover-pull-secrets={{ join "," . }}
            {{- end }}
            - --usage-source={{ $usage.source }}
            - --usage-interval={{ $usage.interval }}
            {{- with .Values.readAnnotations }}
            - --read-annotations={{ join "," . }}
            {{- end }}
            {{- if hasKey $volumes "usage-ca" }}
            - --{{ $usage.source }}-ca-file=/usage-ca/ca.crt
            {{- end }}
            {{- if and (eq $usage.source "kubelet") $usage.kubelet.insecureTLS }}
            - --kubelet-insecure-tls
            {{- end }}
            {{- if $queries }}
            - {{ required "usage.source: prometheus needs usage.prometheus.url" $usage.prometheus.url | print "--prometheus-url=" | quote }}
            {{- range $usage.prometheus.matchers }}
            - {{ print "--prometheus-matcher=" . | quote }}
            {{- end }}
            {{- end }}
            {{- if hasKey $volumes "usage-token" }}
            - --prometheus-token-file=/usage-token/token
            {{- end }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- end }}
            {{- if $admits }}
            - --webhook-service={{ $name }}
            - --webhook-addr=:{{ .Values.webhook.port }}
            {{- end }}
            {{- if hasKey $volumes "certificate" }}
            - --webhook-cert-dir=/certificate
            {{- end }}
          env:
            # One heap for both threads, and large buffers outside it, so that the memory of a list is given back.
            - {name: GLIBC_TUNABLES, value: "glibc.malloc.arena_max=1:glibc.malloc.mmap_threshold=65536"}
          {{- if .Values.hostNetwork }}
            # The Lease names the leader by this, which would otherwise be the node's name.
            - {name: HOSTNAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          {{- end }}
          {{- if $headers }}
          {{- $lines := list }}
          {{- range $header, $value := $usage.prometheus.headers }}
          {{- $lines = append $lines (print $header ": " $value) }}
          {{- end }}
            {{- with $usage.prometheus.headersSecret }}
            {{- $lines = append $lines "$(SECRET_HEADERS)" }}
            - {name: SECRET_HEADERS, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: headers}}}
            {{- end }}
            - {name: CLAIMKEEPER_PROMETHEUS_HEADER, value: {{ join "\n" $lines | quote }}}
          {{- end }}
          ports:
            # The first, since the command line reaches it through the API server with no port named.
            - {name: http, containerPort: {{ .Values.httpPort | default 8080 }}, protocol: TCP}
            {{- if $admits }}
            - {name: webhook, containerPort: {{ .Values.webhook.port }}, protocol: TCP}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          {{- if $admits }}
          lifecycle:
            # So that the API server has stopped sending reviews here before the process goes.
            preStop: {sleep: {seconds: 3}}
          {{- end }}
          {{- if $volumes }}
          volumeMounts:
            {{- range $volume, $_ := $volumes }}
            - {name: {{ $volume }}, mountPath: /{{ $volume }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $volume, $source := $volumes }}
        - {{ set $source "name" $volume | toJson }}
        {{- end }}
          {{- end }}
{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "claimkeeper.metadata" (dict "root" . "namespace" .Release.Namespace) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "claimkeeper.selector" . | nindent 6 }}
{{- end }}
