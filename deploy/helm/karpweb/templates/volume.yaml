{{- if and (eq (include "karpweb.layout" .) "embedded") (not .Values.embedded.existingClaim) }}
{{- $name := print (include "karpweb.name" .) "-data" }}
{{- $claim := lookup "v1" "PersistentVolumeClaim" .Release.Namespace $name }}
{{- $class := .Values.embedded.storageClass | default ($claim.spec).storageClassName }}
{{- if not (or $class $claim) }}
{{- /* A new EKS cluster has no default class, and a claim that names none would wait for ever. */}}
{{- $names := list }}
{{- $ebs := list }}
{{- $hasDefault := false }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- $names = append $names .metadata.name }}
{{- if contains "ebs" .provisioner }}{{ $ebs = append $ebs .metadata.name }}{{ end }}
{{- if eq (get (.metadata.annotations | default dict) "storageclass.kubernetes.io/is-default-class") "true" }}{{ $hasDefault = true }}{{ end }}
{{- end }}
{{- if and $names (not $hasDefault) }}
{{- if ne (len $ebs) 1 }}{{ fail (print "embedded.storageClass is required, since the cluster has no default StorageClass. It has: " (join ", " $names)) }}{{ end }}
{{- $class = first $ebs }}
{{- end }}
{{- end -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.labels" . | nindent 4 }}
  # The data outlives an uninstall, and the move to PostgreSQL.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  accessModes: [ReadWriteOnce]
  {{- with $class }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources: {requests: {storage: {{ .Values.embedded.size }}}}
{{- end }}
