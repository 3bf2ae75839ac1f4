{{- if .Values.webhook.enabled }}
{{- $name := print (include "karpweb.name" .) "-webhook" }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $tls := dict -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.labels" . | nindent 4 }}
---
{{ include "karpweb.role" (dict "root" . "role" "webhook" "account" $name) }}
---
{{- if .Values.webhook.certManager }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.labels" . | nindent 4 }}
spec:
  secretName: {{ $name }}
  commonName: karpweb-webhook
  dnsNames: [{{ $host }}]
  issuerRef: {name: {{ $name }}}
{{- else }}
{{- $tls = (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $tls }}
{{- $authority := genCA "karpweb-webhook-ca" 3650 }}
{{- $issued := genSignedCert "karpweb-webhook" nil (list $host) 3650 $authority }}
{{- $tls = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.labels" . | nindent 4 }}
data: {{ toJson $tls }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.selector" (list . "webhook") | nindent 4 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  selector:
    matchLabels: {{- include "karpweb.selector" (list . "webhook") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "karpweb.selector" (list . "webhook") | nindent 8 }}
      annotations: {{ include "karpweb.podAnnotations" . }}
    spec:
      {{- include "karpweb.pod" . | nindent 6 }}
      {{- include "karpweb.spread" (list . "webhook") | nindent 6 }}
      serviceAccountName: {{ $name }}
      containers:
        - name: webhook
          {{- include "karpweb.container" . | nindent 10 }}
          args:
            - webhook
            - {{ include "karpweb.host" . }}
            - --port=8443
            - --cert=/tls/tls.crt
            - --key=/tls/tls.key
            - --fallback-after={{ .Values.webhook.fallbackAfter }}
          resources: {{ toJson .Values.webhook.resources }}
          ports: [{name: https, containerPort: 8443}]
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tls, secret: {secretName: {{ $name }}}}
        - {name: tmp, emptyDir: {}}
---
{{ include "karpweb.disruptionBudget" (list . "webhook") }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "karpweb.selector" (list . "webhook") | nindent 4 }}
spec:
  selector: {{- include "karpweb.selector" (list . "webhook") | nindent 4 }}
  ports: [{name: https, port: 443, targetPort: https}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "karpweb.globalName" . }}
  labels: {{- include "karpweb.labels" . | nindent 4 }}
  {{- if .Values.webhook.certManager }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  - name: spot-split.karpweb.io
    admissionReviewVersions: [v1]
    # No pod is ever refused because of us.
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    reinvocationPolicy: Never
    timeoutSeconds: 5
    # The API server decides this itself, so no other pod waits for a webhook that it cannot reach.
    matchConditions:
      - name: asks-for-a-spot-share
        expression: >-
          ["karpweb.io/spot-percentage", "karpweb.io/on-demand-base"].exists(key,
          has(object.metadata.annotations) && key in object.metadata.annotations ||
          has(object.metadata.labels) && key in object.metadata.labels)
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ concat (list "kube-system" .Release.Namespace) .Values.webhook.excludedNamespaces | toJson }}
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ .Release.Namespace }}, path: /mutate}
      {{- with get $tls "ca.crt" }}
      caBundle: {{ . }}
      {{- end }}
{{- end }}
