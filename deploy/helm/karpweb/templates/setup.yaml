{{- /* A Job rather than an init container, so that a restarted pod never applies `policies` again. */}}
{{- $name := print (include "karpweb.name" .) "-setup" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  policies.yaml: {{ toJson .Values.policies }}
  catalog.csv: {{ toJson .Values.catalog }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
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
        - name: setup
          {{- include "karpweb.container" . | nindent 10 }}
          {{- include "karpweb.settings" . | nindent 10 }}
          args:
            - setup
            - --in-cluster
            {{- if .Values.policies }}
            - --policy=/config/policies.yaml
            {{- end }}
            {{- if .Values.catalog }}
            - --catalog=/config/catalog.csv
            {{- end }}
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          volumeMounts: {{ concat (list (dict "name" "tmp" "mountPath" "/tmp") (dict "name" "config" "mountPath" "/config")) .Values.extraVolumeMounts | toJson }}
      volumes: {{ concat (list (dict "name" "tmp" "emptyDir" dict) (dict "name" "config" "configMap" (dict "name" $name))) .Values.extraVolumes | toJson }}
