- apiGroups: [karpweb.io]
  resources: [consolidationpolicies/status]
  verbs: [patch]
