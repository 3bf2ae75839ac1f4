"""What a bucket of history adds up, and for how long each size of bucket is kept.

A bucket's totals are keyed `measure|nodepool|detail`. A level, such as the number of nodes, is
stored multiplied by the seconds for which it held, so buckets merge by plain addition.
"""

import math
import time
import zlib
from enum import StrEnum

MINUTE, HOUR, DAY = 60, 3600, 86400

# Seconds in a bucket, and seconds for which such buckets are kept. Each size divides the next.
TIERS = {MINUTE: 2 * DAY, 15 * MINUTE: 14 * DAY, HOUR: 90 * DAY, 6 * HOUR: 400 * DAY}
COARSEST = max(TIERS)
KEEP_DISRUPTIONS_SECONDS = 35 * DAY
KEEP_REPLICAS_SECONDS = 90 * DAY
KEEP_NODES_SECONDS = 90 * DAY
KEEP_SECONDS = max(TIERS.values())

# Upper bounds of the classes of node lifetime; a last class holds the rest.
LIFETIME_BOUNDS = (10 * MINUTE, 30 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY)
# The capacity type of a node that names none.
UNLABELLED = "unknown"


class Measure(StrEnum):
    """The values are stored, so they must not change."""

    # Levels by capacity type. Money is USD an hour.
    NODES = "nodes"
    UNPRICED_NODES = "unpriced"
    CPU_MILLI = "cpu"
    COST = "cost"
    IDLE_COST = "idle"
    # Levels by reservation.
    USED_SLOTS = "used_slots"
    IDLE_SLOTS = "idle_slots"
    IDLE_SLOT_COST = "idle_slot_cost"
    # Levels of the whole cluster.
    WANTED_REPLICAS = "wanted"
    READY_REPLICAS = "ready"
    # Levels of our runs.
    SAVED = "saved"
    OVERLAP = "overlap"
    SPOT_DISCOUNT = "spot_discount"
    UNPRICED_RUNS = "unpriced_runs"
    # Counts. The two kinds of removal are by cause, and lifetimes by class.
    POD_STARTS = "starts"
    POD_REMOVALS = "pods"
    LAUNCHES = "launches"
    NODE_REMOVALS = "removals"
    # Of consolidations, by whether the node was `empty` or was `drained`.
    CONSOLIDATIONS = "consolidations"
    NEEDED_AGAIN = "needed_again"
    LIFETIMES = "lifetimes"
    RUNS = "runs"
    # By `instance_type zone`.
    INTERRUPTIONS = "interruptions"


def kept_spans(seconds: int, now: float) -> list[tuple[float, float]]:
    """The times of which buckets of this size are kept. They go in whole coarsest buckets."""
    spans = [((now - TIERS[seconds]) // COARSEST * COARSEST, math.inf)]
    # A month begins on a quarter of an hour in every zone, from UTC+14 to UTC-12.
    if seconds > MINUTE:
        days = range(int((now - KEEP_SECONDS) // DAY + 1) * DAY, int(now), DAY)
        firsts = (day for day in days if time.gmtime(day).tm_mday == 1)
        spans += [(day - 18 * HOUR, day + 12 * HOUR) for day in firsts]
    return spans


def key_of(measure: str, nodepool: str = "", detail: str = "") -> str:
    return f"{measure}|{nodepool}|{detail}"


def pool_number(nodepool: str) -> int:
    """Stands for a NodePool in arrays of integers."""
    return zlib.crc32(nodepool.encode())
