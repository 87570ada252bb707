"""Many writers, refreshing and fresh readers, and compactions, all on one dataset."""

import random
import time
from collections import Counter
from contextlib import ExitStack

import recorder
from faults import truth
from faults.processes import Child, as_counter, shared
from recorder.store.shard import release_maps

_TALLIES = "refreshes", "fresh loads", "compactions that merged shards"


def run(folder, quick, seed):
    counts = Counter()
    for kind in ("next_step",) if quick else ("next_step", "games"):
        counts += _Crowd(folder / kind, kind, 4 if quick else 16, 1 if quick else 3, seed).run()
    return counts


class _Crowd:
    """Each writer makes `turns` recordings, and every third of those ends as if killed."""

    def __init__(self, path, kind, writers, turns, seed):
        self._path, self._kind, self._writers, self._turns = path, kind, writers, turns
        self._finished = shared(writers * turns * truth.WIDTH)
        self._tallies, self._is_over, self._seed = shared(len(_TALLIES)), shared(1), seed

    def run(self):
        recorder.Writer(self._path).close()
        with truth.small_segments(4096), ExitStack() as stack:

            def start(work):
                child = Child(work)
                stack.callback(child.stop)
                return child

            others = [start(self._loop(n, work)) for n, work in enumerate(self._loops())]
            writers = [start(self._writer(number)) for number in range(self._writers)]
            statuses = [writer.wait() for writer in writers]
            self._is_over[0] = True
            assert not any(statuses + [other.wait() for other in others])
        truth.recover(self._path)
        recorder.compact(self._path)
        found = truth.verify(recorder.load(self._path), as_counter(self._finished))
        assert not recorder.find_damage(self._path)
        tallies = dict(zip(_TALLIES, self._tallies.tolist(), strict=True))
        return Counter({"writers": self._writers, "episodes": len(found), **tallies})

    def _writer(self, number):
        def record(turn):
            source = (number * self._turns + turn) * truth.WIDTH
            rng = random.Random(f"{self._seed}-{source}")
            player = truth.Player(self._kind, self._path, source, self._finished)
            for _ in range(truth.moves_for(self._kind, 4 if self._kind == "games" else 20)):
                player.play()
                time.sleep(rng.uniform(0, 0.5 if self._kind == "games" else 0.06 * self._turns))
            record.player = player
            if (number + turn) % 3:
                player.env.close()

        def work(ready):
            ready()
            for turn in range(self._turns):
                assert Child(lambda _, turn=turn: record(turn)).wait() == 0

        return work

    def _loop(self, tally, act):
        def work(ready):
            ready()
            is_last = False
            while not is_last:
                is_last = bool(self._is_over[0])
                self._tallies[tally] += act()
                time.sleep(0.02)

        return work

    def _loops(self):
        dataset, seen, whole, rng = recorder.load(self._path), {}, Counter(), random.Random(0)

        def refresh():
            finished = as_counter(self._finished)
            dataset.refresh()
            assert dataset.ids[: len(seen)] == list(seen)
            for id, (source, *facts) in truth.verify(dataset[len(seen) :], {}, gaps=True).items():
                assert id not in seen and facts[0] == whole[source]
                seen[id] = source, *facts
                whole[source] += facts[-1] != "interrupted"
            assert whole >= finished
            release_maps()  # so that old episodes must be found wherever they are now
            for id, episode in _some(dataset, rng):
                assert truth.identify(episode) == seen[id][:2]
            return 1

        def load():
            finished = as_counter(self._finished)
            fresh = recorder.load(self._path)
            assert len(set(fresh.ids)) == len(fresh) >= finished.total()
            for _, episode in _some(fresh, rng):
                truth.identify(episode)
            return 1

        def compact():
            before, after = recorder.compact(self._path)
            return after < before

        return refresh, load, compact


def _some(dataset, rng):
    places = rng.sample(range(len(dataset)), min(len(dataset), 3))
    return zip(dataset[places].ids, dataset[places], strict=True)
