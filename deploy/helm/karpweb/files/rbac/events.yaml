# Granted in `default` only, where Events about Nodes and NodeClaims live.
# Karpenter gives the cause of a failed launch in one.
- apiGroups: [""]
  resources: [events]
  verbs: [create, list]
