{{- if eq (include "karpweb.layout" .) "external" }}
{{- $arguments := dict
  "web" (list "web" (include "karpweb.host" .) "--port=8000")
  "worker" (list "worker" "--queue=default")
  "worker-heavy" (list "worker" "--queue=heavy" "--concurrency=4")
  "observer" (list "observer")
  "beat" (list "beat") }}
{{- range $component, $process := .Values.processes }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "karpweb.name" $ }}-{{ $component }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "karpweb.selector" (list $ $component) | nindent 4 }}
spec:
  replicas: {{ $process.replicas }}
  selector:
    matchLabels: {{- include "karpweb.selector" (list $ $component) | nindent 6 }}
  template:
    metadata:
      labels: {{- include "karpweb.selector" (list $ $component) | nindent 8 }}
      annotations: {{ include "karpweb.podAnnotations" $ }}
    spec:
      {{- include "karpweb.pod" $ | nindent 6 }}
      {{- include "karpweb.spread" (list $ $component) | nindent 6 }}
      {{- if eq $component "beat" }}
      automountServiceAccountToken: false
      {{- else }}
      serviceAccountName: {{ include "karpweb.name" $ }}
      {{- end }}
      containers:
        - name: {{ $component }}
          {{- include "karpweb.container" $ | nindent 10 }}
          {{- include "karpweb.settings" $ | nindent 10 }}
          args: {{ get $arguments $component | toJson }}
          resources: {{ toJson $process.resources }}
          volumeMounts: {{ prepend $.Values.extraVolumeMounts (dict "name" "tmp" "mountPath" "/tmp") | toJson }}
          {{- if eq $component "web" }}
          {{- include "karpweb.webPort" $ | nindent 10 }}
          lifecycle:
            # Keeps serving until the Service has stopped sending requests here.
            preStop: {exec: {command: [sleep, "5"]}}
          {{- else }}
          readinessProbe:
            exec: {command: [test, -e, /tmp/alive]}
            periodSeconds: 5
          livenessProbe:
            exec: {command: [sh, -c, 'test -n "$(find /tmp/alive -mmin -2)"']}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          {{- end }}
      volumes: {{ prepend $.Values.extraVolumes (dict "name" "tmp" "emptyDir" dict) | toJson }}
---
{{ include "karpweb.disruptionBudget" (list $ $component) }}
{{- end }}
{{- end }}
