# The default values of the first release, which --reuse-values brings along.
image:
  repository: ''
  tag: ''
  pullPolicy: IfNotPresent
  pullSecrets: []
existingSecret: ''
publicUrl: ''
env: {}
holds: {enabled: false}
drive: {enabled: false, surge: false}
webhook:
  enabled: false
  replicas: 2
  fallbackAfter: 5m
  excludedNamespaces: []
  certManager: false
  resources:
    requests: {cpu: 100m, memory: 256Mi}
policies: ''
catalog: ''
processes:
  web:
    replicas: 2
    resources:
      requests: {cpu: 100m, memory: 384Mi}
  worker:
    replicas: 2
    resources:
      requests: {cpu: 100m, memory: 384Mi}
  worker-heavy:
    replicas: 2
    resources:
      requests: {cpu: 250m, memory: 512Mi}
  observer:
    replicas: 2
    resources:
      requests: {cpu: 100m, memory: 512Mi}
  beat:
    replicas: 2
    resources:
      requests: {cpu: 10m, memory: 160Mi}
serviceAccount:
  annotations: {}
ingress:
  enabled: false
  className: ''
  annotations: {}
  tlsSecret: ''
  trustedProxies: 1
monitoring:
  enabled: false
  labels: {}
nodeSelector: {}
tolerations: []
priorityClassName: ''
podAnnotations: {}
extraVolumes: []
extraVolumeMounts: []
