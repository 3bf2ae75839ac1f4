# For pod-deletion-cost. Steering's taints need only the right to hold.
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
