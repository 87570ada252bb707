"""Work on stored episodes that a fault may stop: sealing, compaction, saving and importing."""

import shutil
from collections import Counter
from contextlib import suppress
from unittest import mock

import recorder
from faults import truth
from faults.processes import as_counter, in_child, shared
from recorder.store.staging import set_aside


def abandon(kind, path, source, episodes, *, is_flushed=True):
    """Leave what a killed writer would: several segments, no shard, and running episodes."""
    finished = shared(source + truth.WIDTH)

    def work():
        mock.patch("recorder.store.sealer.Sealer.seal_synced").start()
        mock.patch("recorder.store.recording.seal_dead_journals").start()
        player = truth.Player(kind, path, source, finished)
        player.play(truth.moves_for(kind, episodes))
        if is_flushed:
            recorder.flush(player.env)
        work.player = player  # or it would close itself

    with truth.small_segments():
        in_child(work)
    return as_counter(finished)


class Job:
    """`template` is a folder from which every attempt starts, with the dataset in `data`."""

    def __init__(self, template, kind):
        self.template, self.kind = template, kind
        with truth.without_syncs():
            finished = self.prepare(template / "data")
        self.episodes = truth.verify(recorder.load(template / "data"), finished)

    def start(self, folder):
        shutil.rmtree(folder, ignore_errors=True)
        return shutil.copytree(self.template, folder)

    def assert_whole(self, path):
        assert truth.verify(recorder.load(path), {}) == self.episodes

    def check(self, folder, is_done):
        """What a fault left reads as it should, and doing the job again then works."""
        self.assert_whole(folder / "data")
        assert not is_done or self.is_done(folder)
        self.run(folder)
        self.assert_whole(folder / "data")
        assert self.is_done(folder)
        assert not recorder.find_damage(folder / "data")


class Sealing(Job):
    name = "sealing"

    def prepare(self, path):
        return abandon(self.kind, path, 0, 8)

    def run(self, folder):
        with mock.patch("recorder.store.sealer._SHARD_ROWS", 100 if self.kind == "games" else 16):
            recorder.Writer(folder / "data").close()

    def is_done(self, folder):
        return not [*folder.glob("data/journal/[!.]*")]


class Compacting(Job):
    """One of the shards is merged already."""

    name = "compaction"

    def prepare(self, path):
        finished = Counter()
        for number in range(4):
            moves = truth.moves_for(self.kind, 2)
            finished += truth.record(self.kind, path, truth.WIDTH * number, moves)
            if number == 1:
                recorder.compact(path)
        return finished

    def run(self, folder):
        recorder.compact(folder / "data")

    def is_done(self, folder):
        return len([*folder.glob("data/shards/*.h5")]) == (5 if self.kind == "games" else 1)


class Saving(Job):
    """Replaces the dataset `copy`, which has the first episode only."""

    name = "saving"

    def prepare(self, path):
        finished = truth.record(self.kind, path, 0, truth.moves_for(self.kind, 4))
        recorder.save(recorder.load(path)[:1], path.with_name("copy"))
        return finished

    def run(self, folder):
        recorder.save(recorder.load(folder / "data"), folder / "copy", force=True)

    def count(self, path):
        found = truth.verify(recorder.load(path), {})
        assert list(found.values()) == list(self.episodes.values())[: len(found)]
        return len(found)

    def is_done(self, folder):
        return (folder / "copy").exists() and self.count(folder / "copy") == len(self.episodes)

    def check(self, folder, is_done):
        copy = folder / "copy"
        if not copy.exists():  # between two renames, and the next attempt puts it back
            assert self.count(set_aside(copy)) == 1
            with suppress(recorder.DatasetError):
                recorder.save(recorder.load(folder / "data"), copy)
        assert self.count(copy) in (1, len(self.episodes))
        super().check(folder, is_done)
        assert not [*folder.glob(".*")]


class Importing(Saving):
    name = "import"

    def prepare(self, path):
        finished = super().prepare(path)
        recorder.export_dataset(recorder.load(path), path.with_name("steps.parquet"))
        recorder.import_dataset(path.with_name("steps.parquet"), path, force=True)
        return finished

    def run(self, folder):
        recorder.import_dataset(folder / "steps.parquet", folder / "copy", force=True)


def jobs(folder, quick):
    """Each job on single-agent data and on games. The quick form has one of the two."""
    pairs = [(Sealing, "next_step"), (Compacting, "games"), (Importing, "single")]
    if not quick:
        pairs += [(Sealing, "games"), (Compacting, "single"), (Saving, "games")]
    return [job(folder / f"{job.name}-{kind}", kind) for job, kind in pairs]
