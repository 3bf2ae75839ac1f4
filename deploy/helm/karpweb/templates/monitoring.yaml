{{- if and .Values.monitoring.enabled (ne (include "karpweb.layout" .) "remote") -}}
{{- $labels := merge (include "karpweb.labels" . | fromYaml) .Values.monitoring.labels -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "karpweb.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "karpweb.selector" (list . "web") | nindent 6 }}
  endpoints: [{port: http, path: /metrics, interval: 30s, honorLabels: true}]
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "karpweb.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
