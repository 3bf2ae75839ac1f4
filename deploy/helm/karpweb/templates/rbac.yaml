{{- $account := include "karpweb.name" . }}
{{- if and .Values.drive.enabled (not .Values.holds.enabled) }}{{ fail "drive.enabled needs holds.enabled" }}{{ end }}
{{- if and .Values.drive.surge (not .Values.drive.enabled) }}{{ fail "drive.surge needs drive.enabled" }}{{ end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- range $role, $enabled := dict "read" true "holds" .Values.holds.enabled "drive" .Values.drive.enabled "surge" .Values.drive.surge }}
{{- if $enabled }}
---
{{ include "karpweb.clusterRole" (dict "root" $ "role" $role "account" $account) }}
{{- end }}
{{- end }}
{{- if .Values.holds.enabled }}
---
# Events about Nodes live in the namespace `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "karpweb.globalName" . }}-events
  namespace: default
  labels: {{- include "karpweb.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "karpweb.globalName" . }}-events
  namespace: default
  labels: {{- include "karpweb.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "karpweb.globalName" . }}-events}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace }}}
{{- end }}
