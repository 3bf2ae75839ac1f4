{{- /*
A Job rather than an init container, so that a restarted pod never applies `policies` again.
It cannot reach the embedded database. There it only checks the new image, settings and files, so
that a bad upgrade fails before the only pod stops.
*/}}
{{- $layout := include "karpweb.layout" . }}
{{- if ne $layout "remote" }}
{{- $name := print (include "karpweb.name" .) "-setup" }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $setup := dict "root" . "name" $name }}
{{- if eq $layout "embedded" }}
{{- $_ := set $hook "helm.sh/hook" "pre-upgrade" }}
{{- $_ = set $setup "options" (list "--check") }}
{{- end }}
{{- $_ := set $setup "annotations" (merge (dict "helm.sh/hook-weight" "-1") $hook) }}
{{- include "karpweb.setupConfigMaps" $setup }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.labels" . | nindent 4 }}
  annotations: {{ toJson $hook }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "karpweb.selector" (list . "setup") | nindent 8 }}
    spec:
      {{- include "karpweb.pod" . | nindent 6 }}
      restartPolicy: Never
      # It checks that a token is mounted, and calls nothing with it.
      automountServiceAccountToken: true
      containers:
        - {{- include "karpweb.setupContainer" $setup | nindent 10 }}
      volumes: {{ concat (list (dict "name" "tmp" "emptyDir" dict) (include "karpweb.setupVolume" $setup | fromYaml)) .Values.extraVolumes | toJson }}
{{- end }}
