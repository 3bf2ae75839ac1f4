"""The stored forms of a bucket's sums, which are `blobs.packed`, and of rows of integers."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Blob = bytes | memoryview
Sums = dict[str, float]

# Workload id, `measures.pool_number`, evictions.
EVICTION_COLUMNS = 3
# Minute of the day, wanted and ready at its end, the fewest ready after a change, pod starts.
REPLICA_COLUMNS = 5


def pack_rows(rows: Iterable[Sequence[int]]) -> bytes:
    return np.array(list(rows), dtype="<u4").tobytes()


def unpack_rows(blob: Blob, columns: int) -> NDArray[np.uint32]:
    return np.frombuffer(blob, dtype="<u4").reshape(-1, columns)
