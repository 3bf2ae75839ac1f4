{{- $account := include "karpweb.name" . }}
{{- if and .Values.drive.enabled (not .Values.holds.enabled) }}{{ fail "drive.enabled needs holds.enabled" }}{{ end }}
{{- if and (.Values.steering).enabled (not .Values.holds.enabled) }}{{ fail "steering.enabled needs holds.enabled" }}{{ end }}
{{- if and .Values.drive.surge (not .Values.drive.enabled) }}{{ fail "drive.surge needs drive.enabled" }}{{ end }}
{{- $group := .Values.remoteGroup }}
{{- if and $group .Values.existingSecret }}{{ fail "remoteGroup runs no karpweb in this cluster, so it takes no existingSecret" }}{{ end }}
{{- if not $group }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
{{- range $role, $enabled := dict "read" true "prices" (.Values.karpenter).service "holds" .Values.holds.enabled "drive" .Values.drive.enabled "surge" .Values.drive.surge "steering" (.Values.steering).enabled "policy-status" (.Values.policyStatus).enabled "team-events" (.Values.teamEvents).enabled }}
{{- if $enabled }}
---
{{ include "karpweb.role" (dict "root" $ "role" $role "account" $account "group" $group) }}
{{- end }}
{{- end }}
{{- if .Values.holds.enabled }}
---
{{ include "karpweb.role" (dict "root" . "role" "events" "account" $account "group" $group "namespace" "default") }}
---
{{ include "karpweb.role" (dict "root" . "role" "lease" "account" $account "group" $group "namespace" "kube-system") }}
{{- end }}
