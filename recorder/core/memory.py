"""How much memory this process may use."""

import os
import resource
import sys
from pathlib import Path


def address_space_limit() -> int:
    """The limit of `ulimit -v`, against which mapped files count too."""
    return _soft_limit(resource.RLIMIT_AS)


def memory_limit() -> int:
    """The least of the machine's memory, the container's or job's, and the process's limits."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical, address_space_limit(), _soft_limit(resource.RLIMIT_DATA), *_group_limits())


def _soft_limit(kind: int) -> int:
    limit = resource.getrlimit(kind)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit


def _group_limits() -> list[int]:
    """Those of this process's control groups and their ancestors, in either cgroup version."""
    listing, limits = Path("/proc/self/cgroup"), []
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            path = Path("/sys/fs/cgroup", controllers, folder.relative_to("/"), name)
            if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
                limits.append(int(text))
    return limits
