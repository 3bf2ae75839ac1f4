{{- if ne (include "karpweb.layout" .) "remote" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "karpweb.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.selector" (list . "web") | nindent 4 }}
spec:
  selector: {{- include "karpweb.selector" (list . "web") | nindent 4 }}
  ports: [{name: http, port: 80, targetPort: http}]
{{- if .Values.ingress.enabled }}
{{- $host := (required "ingress.enabled needs publicUrl" .Values.publicUrl | urlParse).hostname }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "karpweb.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls: [{hosts: [{{ quote $host }}], secretName: {{ quote . }}}]
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ include "karpweb.name" . }}, port: {name: http}}}
{{- end }}
{{- end }}
