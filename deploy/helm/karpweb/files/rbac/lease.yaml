# The one Lease that says which installation manages the cluster. Granted in kube-system only.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [karpweb]
  verbs: [create, update, delete]
