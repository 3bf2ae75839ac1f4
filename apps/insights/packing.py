"""The stored forms of sums and of rows of integers."""

import zlib
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

Blob = bytes | memoryview
Sums = dict[str, float]

# Workload id, `measures.pool_number`, evictions.
EVICTION_COLUMNS = 3
# Minute of the day, wanted and ready at its end, the fewest ready after a change, pod starts.
REPLICA_COLUMNS = 5

_decode_sums = msgspec.msgpack.Decoder(Sums).decode


def pack_sums(sums: Mapping[str, float]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(sums), 1)


def unpack_sums(blob: Blob) -> Sums:
    return _decode_sums(zlib.decompress(blob))


def pack_rows(rows: Iterable[Sequence[int]]) -> bytes:
    return np.array(list(rows), dtype="<u4").tobytes()


def unpack_rows(blob: Blob, columns: int) -> NDArray[np.uint32]:
    return np.frombuffer(blob, dtype="<u4").reshape(-1, columns)
