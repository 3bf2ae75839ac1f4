"""Plays a trial in a process of its own.

A worker's threads share one interpreter with the assessments, and a trial would hold it for
minutes. A process also ends at once on a cancel, and lets trials use several cores.
"""

import os
import subprocess
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

import msgspec

from karpweb.core.model.errors import KarpwebError
from karpweb.simulation.replay.results import Result
from karpweb.simulation.replay.variants import PolicyVariant
from karpweb.simulation.scenarios.demand import Scenario


class Abandoned(Exception):
    """Raised by a progress callback to end the trial."""


def packed(scenario: Scenario) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(scenario), 1)


def play_apart(
    scenario: bytes,
    variant: PolicyVariant,
    on_progress: Callable[[float], object],
    niceness: int = 0,
) -> Result:
    """Replays the variant in a child process. `scenario` is what `packed` made."""
    # From the folder that holds our packages, so that no other `apps` can come first.
    home, command = Path(__file__).parents[2], [sys.executable, "-m", __name__, str(niceness)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=home
    ) as child:
        assert child.stdin is not None and child.stdout is not None
        try:
            child.stdin.write(msgspec.msgpack.encode((scenario, variant)))
            child.stdin.close()
            for line in child.stdout:
                news = msgspec.json.decode(line, type=float | Result)
                if isinstance(news, Result):
                    return news
                on_progress(news)
        except BrokenPipeError:
            pass
        finally:
            child.kill()
    raise KarpwebError(f"The simulation of {variant.name} ended early; the log may say why.")


def _serve() -> None:
    from karpweb.simulation.replay.playing import replay

    def tell(news: float | Result) -> None:
        sys.stdout.buffer.write(msgspec.json.encode(news) + b"\n")
        sys.stdout.buffer.flush()

    data, variant = msgspec.msgpack.decode(
        sys.stdin.buffer.read(), type=tuple[bytes, PolicyVariant]
    )
    tell(replay(msgspec.msgpack.decode(zlib.decompress(data), type=Scenario), variant, tell))


if __name__ == "__main__":
    os.nice(int(sys.argv[1]))
    try:
        _serve()
    except (BrokenPipeError, KeyboardInterrupt):
        os._exit(1)
