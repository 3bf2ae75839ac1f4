# Prometheus alert rules. Every web process reports the same values, hence `max by`.
groups:
  - name: karpweb
    rules:
      - alert: KarpwebDown
        expr: absent(karpweb_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: karpweb or its database is down
          description: No new pause can be taken, and holds stay until `karpweb release`.
      - alert: KarpwebDatabaseUnwritable
        expr: min(karpweb_database_writable == bool 0) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: karpweb cannot write to its database, whose disk may be full
          description: No new pause can be taken, no run goes on and no hold is lifted.
      - alert: KarpwebWorkersSilent
        expr: min by (queue) (karpweb_worker_heartbeat_age_seconds) > 300
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Nothing is taking work from the {{ $labels.queue }} queue
          description: Beat, Redis or the workers are down or overloaded.
      - alert: KarpwebStateStale
        expr: max by (cluster) (karpweb_cluster_stale) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.cluster }} is not being read
          description: No run starts, and new nodes get no holds. The overview shows the cause.
      - alert: KarpwebDrainStuck
        expr: max by (cluster, nodepool) (karpweb_run_stalled_seconds) > 1200
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A run in {{ $labels.cluster }}/{{ $labels.nodepool }} is making no progress
          description: Its nodes stay tainted until it ends. The run's page says what it waits for.
      - alert: KarpwebBreakerTripped
        expr: max by (cluster, nodepool) (karpweb_breaker_tripped) == 1
        labels: {severity: warning}
        annotations:
          summary: Runs in {{ $labels.cluster }}/{{ $labels.nodepool }} keep failing
          description: The pool is not consolidated or rotated until its breaker is reset or lapses.
      - alert: KarpwebPolicyBlocksPool
        expr: max by (cluster, nodepool) (karpweb_policy_blocks_pool) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The policy of {{ $labels.cluster }}/{{ $labels.nodepool }} blocks nearly every node
          description: Neither karpweb nor Karpenter consolidates them. See the advice on the overview.
      - alert: KarpwebRotationBlocked
        expr: max by (cluster, nodepool) (karpweb_rotation_blocked_seconds) > 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A node in {{ $labels.cluster }}/{{ $labels.nodepool }} has awaited replacement for over a day
          description: It may lack a security patch. The overview says what keeps it.
      - alert: KarpwebRotationLate
        expr: max by (cluster, nodepool) (karpweb_rotation_late) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Nodes in {{ $labels.cluster }}/{{ $labels.nodepool }} may not be replaced in time
          description: The windows are too few or too short. The schedule says for which nodes.
      - alert: KarpwebDriftDeadlinePassed
        expr: max by (cluster, nodepool) (karpweb_rotation_nodes_past_deadline) > 0
        labels: {severity: warning}
        annotations:
          summary: Drifted nodes in {{ $labels.cluster }}/{{ $labels.nodepool }} passed driftDeadline
          description: Unless a pause or a team's rule keeps them, Karpenter may replace them at any hour, and by force under terminationGracePeriod.
      - alert: KarpwebPauseNotHolding
        expr: max by (cluster) (karpweb_pause_not_holding_seconds) > 120
        labels: {severity: critical}
        annotations:
          summary: A pause in {{ $labels.cluster }} is not holding
          description: Someone relies on it, and Karpenter may still remove nodes.
      - alert: KarpwebSpotShareDrift
        expr: max by (cluster, workload) (abs(karpweb_spot_share_drift_pods)) > 0
        for: 2h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.workload }} in {{ $labels.cluster }} is off its spot share"
          description: Spot may be scarce, the webhook down, or the pool closed to repairs.
      - alert: KarpwebReservationIdle
        expr: max by (cluster, reservation) (karpweb_reservation_idle_usd_per_hour) > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: Reservation {{ $labels.reservation }} in {{ $labels.cluster }} has idle slots
          description: They cost {{ $value | printf "%.2f" }} USD an hour.
