"""Flipped bits, cuts and lost files: refused with the file named, or harmless."""

import os
import random
import shutil
from collections import Counter

import recorder
from faults import truth
from faults.jobs import abandon


def build(path, kind):
    """Merged and plain shards, an edit, and the journal of a writer killed after a flush."""
    finished = Counter()
    with truth.without_syncs():
        for number in range(4):
            moves = truth.moves_for(kind, 1 if kind == "games" else 2)
            finished += truth.record(kind, path, number * truth.WIDTH, moves)
            if number == 1:
                recorder.compact(path)
        recorder.set_metadata(path, author="nobody", scale=(1.5, float("inf")))
        finished += abandon(kind, path, 4 * truth.WIDTH, 2 if kind == "games" else 4)
    return finished


def run(folder, quick, seed):
    rng, counts = random.Random(seed), Counter()
    for kind in ("next_step", "games"):
        path = folder / kind
        finished = build(path, kind)
        truth.verify(recorder.load(path), finished)
        victim = _Victim(path)
        for place in ("shards", "journal", "catalog"):
            files = [f for f in sorted(path.glob(f"{place}/**/*")) if _holds_data(f)]
            for number in range(4 if quick else 170):
                file = rng.choice(files)
                data = bytearray(file.read_bytes())
                if number % 3 == 2:
                    del data[rng.randrange(len(data)) :]
                else:
                    data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
                outcome = victim.suffer(file, data, salvages=number % 4 == 0)
                counts[f"flips and cuts in {place}, {outcome}"] += 1
                counts["flips and cuts in all"] += 1
                counts["salvages compared by value"] += number % 4 == 0
            for file in rng.sample(files, 1) if quick else files:
                if not file.name.startswith("metadata"):  # nothing else speaks of an edit
                    counts[f"lost files, {victim.suffer(file, None, salvages=True)}"] += 1
                    counts["salvages compared by value"] += 1
    return dict(sorted(counts.items()))


def _holds_data(file):
    return file.is_file() and file.stat().st_size and file.name != "alive"


class _Victim:
    def __init__(self, path):
        dataset = recorder.load(path)
        self._path, self._episodes = path, truth.verify(dataset, {})
        self._about = _about(dataset)
        self._owners = {}  # by file name, the episodes that may be lost with it
        for shards in dataset._reader.snapshot.shards.values():
            ids = {f"{row[0]:016x}-{row[1]}" for row in shards[0].episodes.tolist()}
            self._owners |= {own.name: ids for s in shards for own in (s.path, s.commit.path)}
        self._in_journal = self._episodes.keys() - set().union(*self._owners.values())

    def suffer(self, file, data, salvages):
        """Put `data`, or nothing, in the place of `file` for a while."""
        original = file.read_bytes()
        file.unlink()
        if data is not None:
            file.write_bytes(data)
        try:
            outcome = self._read(file, is_lost=data is None)
            if salvages:
                self._salvage(file)
            return outcome
        finally:
            file.unlink(missing_ok=True)
            file.write_bytes(original)

    def _read(self, file, is_lost):
        found = [damage.file for damage in recorder.find_damage(self._path)]
        if is_lost and file.name.startswith("commit"):  # its shards tell of it
            assert all(os.path.basename(name) in self._owners for name in found)
            names = found
        else:
            names = [str(file), str(file.parent)] if is_lost else [str(file)]
        assert set(found) & set(names), (file, found)
        try:
            dataset = recorder.load(self._path)
            assert truth.verify(dataset, {}, gaps=True) == self._episodes, file
            assert _about(dataset) == self._about, file
        except recorder.DamageError as error:
            assert error.file in names and error.file in str(error), (file, error)
            return "refused"
        return "harmless"

    def _salvage(self, file):
        destination = self._path.with_name("saved")
        shutil.rmtree(destination, ignore_errors=True)
        at_risk = self._owners.get(file.name, set())
        if "journal" in file.relative_to(self._path).parts:
            at_risk = self._in_journal
        with truth.without_syncs():
            saved, lost, _ = recorder.salvage(self._path, destination)
        found = truth.verify(saved, {}, gaps=True)
        assert found.items() <= self._episodes.items(), file
        assert self._episodes.keys() - found.keys() <= at_risk, file
        assert set(lost) <= self._episodes.keys() - found.keys(), file
        assert not recorder.find_damage(destination)


def _about(dataset):
    return dataset.metadata, dataset.recordings, dataset.observation_space, dataset.action_space
