{{- if (.Values.grafana).enabled -}}
{{- $labels := include "karpweb.labels" . | fromYaml }}
{{- range $name, $value := .Values.grafana.labels | default (dict "grafana_dashboard" "1") }}{{ $_ := set $labels $name (toString $value) }}{{ end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "karpweb.name" . }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
  annotations: {{ .Values.grafana.annotations | default dict | toJson }}
data:
  karpweb.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
