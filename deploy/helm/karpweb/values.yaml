image:
  # Required. Build the Dockerfile and push it to your own registry. A released chart has it set.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# To run on your PostgreSQL and Redis: a Secret whose keys become environment variables. It needs
# KARPWEB_SECRET_KEY, KARPWEB_DATABASE_URL and KARPWEB_REDIS_URL. See `processes` for the pods.
existingSecret: ""

# Without existingSecret, one pod runs every process, with its database and secret key on a volume.
embedded:
  size: 10Gi
  # Default: the cluster's default class, or else its only EBS class. Not NFS or EFS.
  storageClass: ""
  # A PersistentVolumeClaim of your own, in place of the chart's.
  existingClaim: ""
  resources:
    requests: {cpu: 250m, memory: 1Gi}

# For a cluster that a karpweb elsewhere manages: run no karpweb here, and give its rights to this
# Kubernetes group.
remoteGroup: ""

# The address that people use, such as https://karpweb.example.com.
publicUrl: ""

# Further settings from docs/configuration.md, by name.
env: {}
# A Secret with those that are secret, such as KARPWEB_NOTIFY_URLS.
extraSecret: ""

karpenter:
  # The name of Karpenter's Service, whose metrics have its prices. Empty withholds that right.
  service: karpenter

# With all four of the next off, karpweb can only read the cluster.
holds:
  # Annotate Nodes and NodeClaims. Pauses and `gate` mode need this.
  enabled: false

drive:
  # Evict pods, and create and delete NodeClaims. `drive` mode needs this, and this needs holds.
  enabled: false
  # Patch Deployments, for `singleReplica: surge`. RBAC cannot narrow that to the replica count.
  surge: false

steering:
  # Patch pods, for a policy's `steering`. RBAC cannot narrow that to annotations. This needs holds.
  enabled: false

policyStatus:
  # Write the status of ConsolidationPolicy resources. They take effect without it.
  enabled: false

teamEvents:
  # Create Events in every namespace, which tell a team why its pod was moved.
  enabled: false

webhook:
  # Split each workload's replicas between spot and on-demand.
  enabled: false
  replicas: 2
  # How long a spot pod may be Pending before it is replaced by an on-demand one.
  fallbackAfter: 5m
  # Besides kube-system and karpweb's own.
  excludedNamespaces: []
  # Without cert-manager the chart makes a certificate, which `helm template` renews each time.
  certManager: false
  resources:
    requests: {cpu: 100m, memory: 256Mi}

# Applied at each install and upgrade. Pass them with --set-file.
policies: ""
# Or set it to aws-list:REGION. Without it, karpweb reads Karpenter's prices.
catalog: ""

# With existingSecret. Two of each, so that karpweb can drain a node that it runs on.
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
  # For example eks.amazonaws.com/role-arn, to read prices and reservations, and other EKS clusters.
  annotations: {}

ingress:
  # Serves the host of publicUrl.
  enabled: false
  className: ""
  annotations: {}
  tlsSecret: ""
  # How many proxies add to X-Forwarded-For on the way in.
  trustedProxies: 1

monitoring:
  # A ServiceMonitor and a PrometheusRule, for the Prometheus Operator.
  enabled: false
  labels: {}

grafana:
  # A ConfigMap with karpweb's dashboard, for Grafana's sidecar.
  enabled: false
  # Default: {grafana_dashboard: "1"}
  labels: {}
  annotations: {}

# For every pod.
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
# Such as the kubeconfigs of other clusters.
extraVolumes: []
extraVolumeMounts: []
