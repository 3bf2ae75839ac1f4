# Granted in `default` only, where Events about Nodes live.
- apiGroups: [""]
  resources: [events]
  verbs: [create]
