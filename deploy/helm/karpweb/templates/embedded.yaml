{{- $name := include "karpweb.name" . }}
{{- $layout := include "karpweb.layout" . }}
{{- if and (ne $layout "external") (lookup "apps/v1" "Deployment" .Release.Namespace (print $name "-observer")) }}
{{- fail "existingSecret is required: this release runs on PostgreSQL, and would lose its pauses and policies" }}
{{- end }}
{{- if eq $layout "embedded" }}
{{- $claim := .Values.embedded.existingClaim | default (print $name "-data") }}
{{- $volumes := list (dict "name" "tmp" "emptyDir" dict) (dict "name" "embedded-data" "persistentVolumeClaim" (dict "claimName" $claim)) }}
{{- /* Each install and upgrade applies the files once, as the Job does on PostgreSQL. */}}
{{- $setup := dict "root" . "name" (print $name "-files") "once" (list .Values.policies .Values.catalog .Release.Revision | toJson | sha256sum) }}
{{- $hasFiles := or .Values.policies .Values.catalog }}
{{- if $hasFiles }}
{{- $volumes = append $volumes (include "karpweb.setupVolume" $setup | fromYaml) }}
{{- include "karpweb.setupConfigMaps" $setup }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  # Named as on PostgreSQL, so that the same commands reach it.
  name: {{ $name }}-web
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.selector" (list . "web") | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "karpweb.selector" (list . "web") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "karpweb.selector" (list . "web") | nindent 8 }}
      {{- /* Nothing would finish a run that evicted this pod, and a surge cannot share its volume. */}}
      annotations: {{ merge (include "karpweb.podAnnotations" . | fromJson) (dict "karpweb.io/keep" "true") | toJson }}
    spec:
      {{- include "karpweb.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      {{- if $hasFiles }}
      initContainers:
        - {{- include "karpweb.setupContainer" $setup | nindent 10 }}
      {{- end }}
      containers:
        - name: web
          {{- include "karpweb.container" . | nindent 10 }}
          {{- include "karpweb.settings" . | nindent 10 }}
          args: {{ list "up" "--in-cluster" "--no-admin" (include "karpweb.host" .) "--port=8000" | toJson }}
          resources: {{ toJson .Values.embedded.resources }}
          volumeMounts: {{ concat (list (dict "name" "tmp" "mountPath" "/tmp") (dict "name" "embedded-data" "mountPath" "/data")) .Values.extraVolumeMounts | toJson }}
          {{- include "karpweb.webPort" . | nindent 10 }}
          # It migrates the database before it answers.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 180
      volumes: {{ concat $volumes .Values.extraVolumes | toJson }}
{{- end }}
