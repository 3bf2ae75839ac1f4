apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: consolidationpolicies.karpweb.io
spec:
  group: karpweb.io
  scope: Cluster
  names:
    kind: ConsolidationPolicy
    plural: consolidationpolicies
    singular: consolidationpolicy
  versions:
  - name: v2
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Mode
      jsonPath: .status.mode
      type: string
    - name: NodePools
      jsonPath: .status.nodePools
      type: string
    - name: Revision
      jsonPath: .status.revision
      type: integer
    - name: Ready
      jsonPath: .status.conditions[?(@.type=="Ready")].status
      type: string
    - name: Reason
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      type: string
    - name: Message
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              mode:
                description: observe only reports, gate holds the nodes that Karpenter
                  may not take yet, and drive lets karpweb consolidate.
                nullable: false
                enum:
                - drive
                - gate
                - observe
                type: string
              approval:
                description: A person approves each plan before it runs.
                nullable: true
                type: boolean
              approvalTimeout:
                description: How long a plan waits for approval before it expires.
                pattern: ^\s*(0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              interval:
                description: How often a run may start by itself while the pool is
                  open. With never, runs start only when triggered.
                nullable: true
                pattern: ^\s*([Nn]ever|0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              windows:
                description: When the pool is open. Deny wins; with any allow window,
                  all other time is closed.
                nullable: true
                type: array
                items:
                  type: object
                  properties:
                    action:
                      enum:
                      - allow
                      - deny
                      type: string
                      nullable: false
                    schedule:
                      type: string
                    duration:
                      pattern: ^\s*(0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                      minimum: 0
                      maximum: 0
                      x-kubernetes-preserve-unknown-fields: true
                    timeZone:
                      type: string
                    from:
                      type: string
                    until:
                      type: string
                  required:
                  - action
                  oneOf:
                  - required:
                    - schedule
                    - duration
                  - required:
                    - from
                    - until
                maxItems: 50
              nodePoolSelector:
                description: The policy also serves each NodePool that has these labels
                  and no policy of its own name.
                nullable: true
                pattern: ^[Nn]ever$
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                      maxLength: 63
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                          maxLength: 317
                          minLength: 1
                        operator:
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                          type: string
                          nullable: false
                        values:
                          type: array
                          items:
                            type: string
                            maxLength: 63
                          maxItems: 100
                      required:
                      - key
                      - operator
                    maxItems: 100
                required: []
                x-kubernetes-preserve-unknown-fields: true
              emptyAfter:
                description: How long a node must have been empty, without a break.
                nullable: true
                pattern: ^\s*(0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              underutilizedAfter:
                description: How long a node with pods must have been removable, without
                  a break.
                nullable: true
                pattern: ^\s*(0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              utilizationThreshold:
                description: Only nodes that request less than this share of CPU,
                  memory and GPU are removed. Empty nodes always pass, so 0 means
                  empty nodes only.
                nullable: true
                minimum: 0
                maximum: 100
                pattern: ^\s*([Nn]ever|[0-9]*\.?[0-9]+\s*%?\s*)$
                x-kubernetes-preserve-unknown-fields: true
              minNodeAge:
                description: Younger nodes stay.
                nullable: true
                pattern: ^\s*(0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              minPodAge:
                description: Younger pods keep their node. karpweb.io/min-pod-age
                  overrides it for a workload.
                nullable: true
                pattern: ^\s*(0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              returnToHigherWeight:
                description: A node may be replaced by a cheaper one in an open NodePool
                  of higher weight. In v2 the default is True.
                nullable: true
                type: boolean
              delayAfterAdd:
                description: The wait after a node joins the pool.
                nullable: true
                pattern: ^\s*(0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              delayAfterPodChange:
                description: The wait after the pool's last new pod.
                nullable: true
                pattern: ^\s*(0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              delayAfterDelete:
                description: The wait after a node leaves the pool.
                nullable: true
                pattern: ^\s*(0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              delayAfterFailure:
                description: The wait after a run of the pool fails.
                nullable: true
                pattern: ^\s*(0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              spareCapacityHalfLife:
                description: Capacity kept above demand halves in this time, from
                  the recent peak. 0s keeps none.
                nullable: true
                pattern: ^\s*(0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              headroomPercent:
                description: Room left free on each node that receives pods.
                nullable: true
                minimum: 0
                maximum: 100
                pattern: ^\s*[0-9]*\.?[0-9]+\s*%?\s*$
                x-kubernetes-preserve-unknown-fields: true
              waitForRollouts:
                description: Keep the nodes of a Deployment, StatefulSet or Argo Rollout
                  while it rolls out.
                nullable: true
                type: boolean
              rolloutTimeout:
                description: How long a rollout that makes no progress keeps its nodes.
                  With never, for ever.
                nullable: true
                pattern: ^\s*([Nn]ever|0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              singleReplica:
                description: A workload's only pod keeps its node (block), is evicted
                  (evict), or goes once a second pod is Ready (surge).
                nullable: false
                enum:
                - block
                - evict
                - surge
                type: string
              barePods:
                description: Pods without a controller, which nothing would recreate.
                nullable: false
                enum:
                - block
                - evict
                type: string
              jobPods:
                description: Pods of Jobs and other work that runs to completion,
                  which would start again.
                nullable: false
                enum:
                - block
                - evict
                type: string
              localStorage:
                description: Pods with a hostPath or on-disk emptyDir volume, whose
                  data would be lost. evict-empty-dir evicts those with emptyDir and
                  keeps those with hostPath. In v2 the default is evict-empty-dir.
                nullable: false
                enum:
                - block
                - evict
                - evict-empty-dir
                type: string
              softRules:
                description: Whether plans keep to preferred affinities and ScheduleAnyway
                  spreads.
                nullable: false
                enum:
                - ignore
                - respect
                type: string
              minSavingsPercent:
                description: A step must save this share of the cost of the nodes
                  that it removes.
                nullable: true
                minimum: 0
                maximum: 100
                pattern: ^\s*[0-9]*\.?[0-9]+\s*%?\s*$
                x-kubernetes-preserve-unknown-fields: true
              evictionCost:
                description: The assumed cost of evicting one ordinary pod.
                nullable: true
                type: number
                minimum: 0
                maximum: 1000000
              launchCost:
                description: 'The assumed cost of one new node: image pulls, audit
                  tools, overlap.'
                nullable: true
                type: number
                minimum: 0
                maximum: 1000000
              paybackTime:
                description: A step's savings must repay those costs within this time.
                  auto estimates for each step how long its saving will last. In v2
                  the default is auto.
                nullable: true
                pattern: ^\s*(auto|[Nn]ever|0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              steering:
                description: Steer new pods and scale-ins away from the nodes that
                  should empty. In v2 the default is True.
                nullable: true
                type: boolean
              forecast:
                description: Keep, and launch ahead, the capacity that the pool's
                  past says will be needed. In v2 the default is True.
                nullable: true
                type: boolean
              pendingCost:
                description: The assumed cost of one pod waiting a minute for a node.
                  Only forecast uses it.
                nullable: true
                type: number
                minimum: 0
                maximum: 1000000
              launchAheadPercent:
                description: A node that is launched or kept for a rise may be this
                  share of the pool, by cost and by CPU. 0 allows none.
                nullable: true
                minimum: 0
                maximum: 100
                pattern: ^\s*[0-9]*\.?[0-9]+\s*%?\s*$
                x-kubernetes-preserve-unknown-fields: true
              drift:
                description: Karpenter replaces drifted nodes at any hour (karpenter),
                  or they are replaced only while the pool is open (managed).
                nullable: false
                enum:
                - karpenter
                - managed
                type: string
              driftDeadline:
                description: Under managed, a node that has been drifted this long
                  goes back to Karpenter, whatever the windows say.
                nullable: true
                pattern: ^\s*([Nn]ever|0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              rotateBefore:
                description: In drive mode, a node is replaced in an open window within
                  this time before it expires.
                nullable: true
                pattern: ^\s*([Nn]ever|0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              maxEvictionsPerRun:
                description: The most pods that one run evicts.
                nullable: true
                minimum: 0
                maximum: 1000000
                pattern: ^[Nn]ever$
                x-kubernetes-preserve-unknown-fields: true
              maxEvictionsPerWorkloadPerDay:
                description: The most evictions of one workload's pods in any 24 hours,
                  whoever made them.
                nullable: true
                minimum: 0
                maximum: 1000000
                pattern: ^[Nn]ever$
                x-kubernetes-preserve-unknown-fields: true
              maxConcurrentNodes:
                description: The most nodes that drain at one time. The NodePool's
                  budgets apply as well.
                nullable: true
                minimum: 1
                maximum: 1000000
                pattern: ^[Nn]ever$
                x-kubernetes-preserve-unknown-fields: true
              maxNodesPerWindow:
                description: The most nodes that leave in one allow window, or in
                  any 24 hours without one.
                nullable: true
                minimum: 0
                maximum: 1000000
                pattern: ^[Nn]ever$
                x-kubernetes-preserve-unknown-fields: true
              launchTimeout:
                description: How long a run waits for a new node to be Initialized.
                pattern: ^\s*(0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              drainTimeout:
                description: How long a run waits for its drain to make progress.
                pattern: ^\s*(0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$
                minimum: 0
                maximum: 0
                x-kubernetes-preserve-unknown-fields: true
              spotStrategy:
                description: How spot offerings are chosen for the nodes that karpweb
                  launches.
                nullable: false
                enum:
                - capacity-optimized
                - capacity-optimized-prioritized
                - lowest-price
                - price-capacity-optimized
                type: string
              spotPriorities:
                description: Instance types, most wanted first, for capacity-optimized-prioritized.
                nullable: true
                type: array
                items:
                  type: string
                maxItems: 1000
            required: []
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              mode:
                type: string
                description: The mode in force.
              nodePools:
                type: string
                description: The NodePools that the policy serves.
              revision:
                type: integer
                description: karpweb's revision in force.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
