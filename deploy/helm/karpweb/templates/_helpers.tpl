{{- define "karpweb.name" -}}
{{- contains "karpweb" .Release.Name | ternary .Release.Name (print .Release.Name "-karpweb") | trunc 48 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects outside any namespace, which two installs must not share. */}}
{{- define "karpweb.globalName" -}}
{{ include "karpweb.name" . }}.{{ .Release.Namespace }}
{{- end -}}

{{/* `remote` runs no karpweb here, `external` a Deployment for each process, and `embedded` one pod. */}}
{{- define "karpweb.layout" -}}
{{- if .Values.remoteGroup }}remote{{ else if .Values.existingSecret }}external{{ else }}embedded{{ end -}}
{{- end -}}

{{- define "karpweb.labels" -}}
app.kubernetes.io/name: karpweb
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes (list $ component). */}}
{{- define "karpweb.selector" -}}
{{ include "karpweb.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "karpweb.pod" -}}
# Service links would inject KARPWEB_PORT and the like.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end -}}

{{- define "karpweb.container" -}}
image: "{{ required "image.repository is required" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{- define "karpweb.settings" -}}
{{- $secret := .Values.existingSecret -}}
{{- $env := dict "KARPWEB_DATA_DIR" (empty $secret | ternary "/data" "/tmp/karpweb") "KARPWEB_HEALTH_FILE" "/tmp/alive" "KARPWEB_PUBLIC_URL" .Values.publicUrl -}}
{{- if .Values.ingress.enabled }}{{ $_ := set $env "KARPWEB_TRUSTED_PROXIES" .Values.ingress.trustedProxies }}{{ end -}}
{{- $env = mergeOverwrite $env .Values.env -}}
{{- $service := printf "%s.%s" (include "karpweb.name" .) .Release.Namespace -}}
{{- $hosts := list "$(POD_ADDRESS)" "[$(POD_ADDRESS)]" (include "karpweb.name" .) $service (print $service ".svc") (print $service ".svc.cluster.local") (get $env "KARPWEB_ALLOWED_HOSTS") -}}
{{- $_ := set $env "KARPWEB_ALLOWED_HOSTS" (join "," $hosts) -}}
envFrom:
  {{- range compact (list .Values.extraSecret $secret) }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
env:
  - name: POD_ADDRESS
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  {{- /* Named, so that a missing key stops the pod rather than giving it a database of its own. */}}
  {{- if $secret }}
  {{- range list "KARPWEB_SECRET_KEY" "KARPWEB_DATABASE_URL" "KARPWEB_REDIS_URL" }}
  - name: {{ . }}
    valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: {{ . }}}}
  {{- end }}
  {{- end }}
  {{- range $name, $value := $env }}
  - name: {{ $name }}
    value: {{ or (kindIs "map" $value) (kindIs "slice" $value) | ternary (toJson $value) (toString $value) | quote }}
  {{- end }}
{{- end -}}

{{/* An empty host is every address: in IPv4 and IPv6, or in an image of the first release IPv4. */}}
{{- define "karpweb.host" -}}
--host=
{{- end -}}

{{- define "karpweb.webPort" -}}
ports: [{name: http, containerPort: 8000}]
readinessProbe:
  httpGet: {path: /readyz, port: http}
  timeoutSeconds: 8
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 10
  failureThreshold: 12
{{- end -}}

{{/* Takes (list $ component). */}}
{{- define "karpweb.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "karpweb.selector" . | nindent 8 }}
{{- end -}}

{{/* Takes (list $ component). */}}
{{- define "karpweb.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "karpweb.name" (first .) }}-{{ last . }}
  namespace: {{ (first .).Release.Namespace }}
  labels: {{- include "karpweb.selector" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "karpweb.selector" . | nindent 6 }}
{{- end -}}

{{/* A ClusterRole with the rules of files/rbac/ROLE.yaml, bound to an account.
     Takes (dict "root" "role" "account"), and optionally "annotations".
     With "group" it is bound to that group instead. With "namespace" it is a Role in that namespace. */}}
{{- define "karpweb.role" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
{{- $name := printf "%s.%s-%s" .account .root.Release.Namespace .role -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ . }}
  {{- end }}
  labels: {{- include "karpweb.labels" .root | nindent 4 }}
  annotations: {{ .annotations | default dict | toJson }}
rules:
{{ tpl (.root.Files.Get (printf "files/rbac/%s.yaml" .role)) .root | trim }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ . }}
  {{- end }}
  labels: {{- include "karpweb.labels" .root | nindent 4 }}
  annotations: {{ .annotations | default dict | toJson }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  {{- with .group }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- else }}
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ .root.Release.Namespace }}}
  {{- end }}
{{- end -}}

{{/* Our emptyDir holds only scratch files, and would otherwise keep the node from being drained. */}}
{{- define "karpweb.podAnnotations" -}}
{{ mergeOverwrite (dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "true") .Values.podAnnotations | toJson }}
{{- end -}}
