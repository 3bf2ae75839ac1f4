# To find Karpenter's Service, and to read the prices in its metrics through the API server.
- apiGroups: [""]
  resources: [services]
  verbs: [list]
- apiGroups: [""]
  resources: [services/proxy]
  resourceNames: ["{{ .Values.karpenter.service }}:http-metrics"]
  verbs: [get]
