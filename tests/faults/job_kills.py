"""Real kills at random moments of sealing, compaction, saving and import."""

import random
import signal
import time
from collections import Counter

from faults import truth
from faults.jobs import jobs
from faults.processes import Child


def run(folder, quick, seed):
    rng, counts = random.Random(seed), Counter()
    for job in jobs(folder, quick):
        kills = _kill_job(job, folder / "attempt", 3 if quick else 70, rng)
        counts[f"kills in {job.name}"] += kills
    return counts


def _kill_job(job, folder, times, rng):
    """Only a kill that comes before the job's end counts."""

    def work(ready):
        ready()
        job.run(folder)

    job.start(folder)
    began = time.monotonic()
    assert Child(work).wait() == 0
    seconds, kills = time.monotonic() - began, 0
    while kills < times:
        job.start(folder)
        child = Child(work)
        time.sleep(rng.uniform(0, seconds))
        status = child.stop()
        assert status in (0, -signal.SIGKILL)
        kills += status != 0
        seconds *= 1.03 if status else 0.85  # so that most kills come in time, and some come late
        with truth.without_syncs():
            job.check(folder, is_done=not status)
    return kills
