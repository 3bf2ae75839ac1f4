"""The stable codes of the eligibility rules' blockers."""

# The whole pool
STALE = "stale"
STOPPED = "stopped"
PAUSED = "paused"
WINDOW = "window"
WINDOW_LIMIT = "window-limit"
BREAKER = "breaker"
BAD_POLICY = "bad-policy"
BUDGET = "budget"
STATIC_NODEPOOL = "static-nodepool"
NODEPOOL_NOT_READY = "nodepool-not-ready"
NODEPOOL_MISSING = "nodepool-missing"
UNREADABLE = "unreadable"
DELAY_AFTER_ADD = "delay-after-add"
DELAY_AFTER_POD_CHANGE = "delay-after-pod-change"
DELAY_AFTER_DELETE = "delay-after-delete"
DELAY_AFTER_FAILURE = "delay-after-failure"

# The node
UNMANAGED = "unmanaged"
UNINITIALIZED = "uninitialized"
NOT_READY = "not-ready"
CORDONED = "cordoned"
LEAVING = "leaving"
DRIFTED = "drifted"
DO_NOT_DISRUPT = "do-not-disrupt"
KEEP = "keep"
NOMINATED = "nominated"
MIN_NODE_AGE = "min-node-age"
UTILIZATION = "utilization"
EMPTY_AFTER = "empty-after"
UNDERUTILIZED_AFTER = "underutilized-after"
NOT_UNDERUTILIZED = "not-underutilized"
SPARE_CAPACITY = "spare-capacity"
NEEDED_SOON = "needed-soon"
ROTATION_TARGET = "rotation-target"
DAILY_LIMIT = "daily-limit"
LATER_IN_RUN = "later-in-run"

# A pod on it
NOT_SAFE_TO_EVICT = "not-safe-to-evict"
NOT_RECREATED = "not-recreated"
EARLIER_POD_UNREADY = "earlier-pod-unready"
BARE_POD = "bare-pod"
JOB_POD = "job-pod"
LOCAL_STORAGE = "local-storage"
MIN_POD_AGE = "min-pod-age"
BAD_ANNOTATION = "bad-annotation"
ROLLOUT = "rollout"
SINGLE_REPLICA = "single-replica"
SURGE_UNSAFE = "surge-unsafe"
PDB = "pdb"
MULTIPLE_PDBS = "multiple-pdbs"

# A team's rule for a pod on it
TEAM_KEEP = "team-keep"
TEAM_PAUSE = "team-pause"
TEAM_WINDOW = "team-window"
TEAM_RULES = frozenset({TEAM_KEEP, TEAM_PAUSE, TEAM_WINDOW})

# These say only "not now", even when nobody knows until when.
TEMPORARY = frozenset({
    STALE, STOPPED, PAUSED, WINDOW, WINDOW_LIMIT, BREAKER, ROLLOUT, NOMINATED, DAILY_LIMIT,
    NEEDED_SOON,
})  # fmt: skip
# These keep a pool from saving money too eagerly, and a rotation is not for that.
SKIPPED_BY_ROTATION = frozenset({
    BUDGET, DELAY_AFTER_ADD, DELAY_AFTER_POD_CHANGE, DELAY_AFTER_DELETE,
})  # fmt: skip
TIMERS = frozenset({EMPTY_AFTER, UNDERUTILIZED_AFTER, NOT_UNDERUTILIZED})
# Each of these already says why the node has no timer.
STOPS_TIMERS = frozenset({UTILIZATION, UNINITIALIZED, NOT_READY, CORDONED, LEAVING, DRIFTED})
