"""Room for compiled code.

On the CPU each compiled fit keeps many memory maps, and Linux allows a process 65,530. JAX crashes at
that limit, so a process that makes many differently shaped fits has to let old code go.
"""

import time
from pathlib import Path

import jax

_MAPS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_SECONDS_BETWEEN_LOOKS = 2
_last_look = 0.0


def make_room_for_code() -> None:
    global _last_look
    if time.monotonic() - _last_look > _SECONDS_BETWEEN_LOOKS and _LIMIT.exists():
        _last_look = time.monotonic()
        if _MAPS.read_bytes().count(b"\n") > 0.8 * int(_LIMIT.read_text()):
            jax.clear_caches()
