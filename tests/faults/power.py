"""A power cut at every write, fsync, rename and deletion in turn."""

import random
import shutil
from collections import Counter

import recorder
from faults import truth
from faults.disk import Disk, write_image
from faults.jobs import jobs


def run(folder, quick, seed):
    rng, counts = random.Random(seed), Counter()
    for kind in ["next_step"] if quick else ["single", "next_step", "games"]:
        counts["states in recording, flush and close"] += cut_recording(folder, kind, rng, quick)
    for job in jobs(folder, quick):
        counts[f"states in {job.name}"] += cut_job(job, folder, rng, quick)
    counts["states in all"] = counts.total()
    return counts


def _aftermaths(disk, folder, rng, quick):
    """Lay out in `folder` each distinct state, and yield the last promise under which it arose."""
    promises = {}
    for step, promise in enumerate(disk.promises):
        promises |= dict.fromkeys(disk.images(step, rng, 1 if quick else 2), promise)
    chosen = list(promises.items())
    if quick:  # some of all, and what is certain to last whenever a promise has just been made
        made = [s for s in range(1, len(disk.promises)) if disk.promises[s] != disk.promises[s - 1]]
        least = [(next(disk.images(step, rng, 0)), disk.promises[step]) for step in made]
        chosen = least + rng.sample(chosen, 12)
    for image, promise in chosen:
        shutil.rmtree(folder, ignore_errors=True)
        write_image(image, folder)
        yield promise


def cut_recording(folder, kind, rng, quick):
    live, after, finished = folder / "live", folder / "after", Counter()
    shutil.rmtree(live, ignore_errors=True)
    live.mkdir()
    with truth.small_segments(4096 if kind == "games" else 1500), Disk(live).watching() as disk:
        player = truth.Player(kind, live / "data", 0, finished)
        for episodes in (1, 1, 2) if kind == "games" else (2, 3, 3):
            if finished:
                recorder.flush(player.env)
                disk.promise(finished.copy())
            player.play(truth.moves_for(kind, episodes))
        player.env.close()
        disk.promise(finished.copy())
    count, path = 0, after / "data"
    with truth.without_syncs():
        for promised in _aftermaths(disk, after, rng, quick):
            found = {}
            if promised or (path / "dataset.json").exists():
                found = truth.verify(recorder.load(path), promised or {})
            truth.recover(path)
            assert truth.verify(recorder.load(path), {}) == found
            count += 1
    return count


def cut_job(job, folder, rng, quick):
    live, after, count = job.start(folder / "live"), folder / "after", 0
    with Disk(live).watching() as disk:
        job.run(live)
        disk.promise(True)
    with truth.without_syncs():
        for is_done in _aftermaths(disk, after, rng, quick):
            job.check(after, is_done)
            count += 1
    return count
