# For replacements that an interrupted run launched and never used.
- apiGroups: [karpenter.sh]
  resources: [nodeclaims]
  verbs: [delete]
