{{- /*
Runs `karpweb release` once the observer has lost its rights and so cannot hold a node again:
after an uninstall, and after the upgrade that turns holds off.
*/}}
{{- $name := print (include "karpweb.name" .) "-release" }}
{{- $had := dict }}
{{- range list "holds" "surge" "steering" }}
{{- $_ := set $had . (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" (printf "%s-%s" (include "karpweb.globalName" $) .)) }}
{{- end }}
{{- if or .Values.holds.enabled $had.holds }}
{{- $hook := dict
  "helm.sh/hook" (.Values.holds.enabled | ternary "post-delete" "post-upgrade")
  "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $earlier := merge (dict "helm.sh/hook-weight" "-1") $hook -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.labels" . | nindent 4 }}
  annotations: {{ toJson $earlier }}
{{- range $role, $needed := dict "read" true "holds" true "release" true "surge" (or .Values.drive.surge $had.surge) "steering" (or (.Values.steering).enabled $had.steering) }}
{{- if $needed }}
---
{{ include "karpweb.role" (dict "root" $ "role" $role "account" $name "annotations" $earlier) }}
{{- end }}
{{- end }}
---
{{ include "karpweb.role" (dict "root" . "role" "lease" "account" $name "namespace" "kube-system" "annotations" $earlier) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.labels" . | nindent 4 }}
  annotations: {{ toJson $hook }}
spec:
  backoffLimit: 4
  template:
    metadata:
      labels: {{- include "karpweb.selector" (list . "release") | nindent 8 }}
    spec:
      {{- include "karpweb.pod" . | nindent 6 }}
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      containers:
        - name: release
          {{- include "karpweb.container" . | nindent 10 }}
          args: [release, --in-cluster]
          resources: {requests: {cpu: 100m, memory: 256Mi}}
{{- end }}
