apiVersion: karpweb.io/v1
kind: ConsolidationPolicy
metadata:
  name: default
  cluster: default
spec:
  mode: drive
  approval: false
  approvalTimeout: 1h
  interval: null
  windows:
  - action: deny
    from: '2026-01-01T00:00:00+01:00'
    until: '2026-01-02T00:00:00+01:00'
  emptyAfter: 4m
  underutilizedAfter: 0s
  utilizationThreshold: null
  minNodeAge: 0s
  minPodAge: 0s
  delayAfterAdd: 0s
  delayAfterPodChange: 0s
  delayAfterDelete: 0s
  delayAfterFailure: 3m
  spareCapacityHalfLife: 0s
  headroomPercent: 5
  waitForRollouts: true
  rolloutTimeout: 30m
  singleReplica: block
  barePods: block
  jobPods: block
  localStorage: block
  softRules: respect
  minSavingsPercent: 10
  evictionCost: 0.006
  launchCost: 0.01
  paybackTime: 1d
  maxEvictionsPerRun: null
  maxEvictionsPerWorkloadPerDay: null
  maxConcurrentNodes: null
  maxNodesPerWindow: null
  launchTimeout: 10m
  drainTimeout: 10m
  spotStrategy: price-capacity-optimized
  spotPriorities: []
