"""The processor, and how much of it other programs are using."""

import os
import platform
import re
import time
from pathlib import Path

CORES = os.cpu_count() or 1


def processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"^model name\s*: (.+)", info.read_text(), re.MULTILINE) if info.exists() else None
    return re.sub(r"\((R|TM)\)| Processor", "", named[1]) if named else platform.machine()


def busy_cores() -> float:
    """Over the next second. The load average is only a fallback, since it still holds the job before."""
    stat = Path("/proc/stat")
    if not stat.exists():
        time.sleep(1)
        return os.getloadavg()[0]

    def ticks() -> tuple[int, int]:
        counts = [int(word) for word in stat.read_text().split()[1:9]]
        return sum(counts[3:5]), sum(counts)

    idle, total = ticks()
    time.sleep(1)
    later_idle, later_total = ticks()
    return CORES * (1 - (later_idle - idle) / max(later_total - total, 1))
