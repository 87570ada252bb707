"""A sampler as a stream: resuming, ranks, loader workers, pickling, and what it reads."""

import pickle
import sys
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import assert_same, child, counting, leaves, write
from stamped import PLANS, episode, stored, take
from trainer_data import frames, stamped

import recorder
from recorder import DamageError, Episode

SAMPLERS = {
    "transitions": lambda dataset, **options: dataset.transitions(16, **options),
    "goals": lambda dataset, **options: dataset.transitions(
        16, n_step=3, weights=dataset.lengths**2, goals=recorder.Goals(0.2, 0.5, 0.3), **options
    ),
    "windows": lambda dataset, **options: dataset.windows(16, 4, **options),
    "mix": lambda dataset, **options: recorder.mix(
        [dataset[:4], dataset[4:]], [0.7, 0.3]
    ).transitions(16, **options),
}


@pytest.fixture(scope="module")
def dataset():
    with stored(layout="shards and journal") as dataset:
        yield dataset


@pytest.fixture(params=SAMPLERS)
def make(request):
    return SAMPLERS[request.param]


def drawn(batches):
    return [tuple(np.ravel(batch["actions"]).tolist()) for batch in batches]


def test_a_batch_depends_on_the_seed_and_its_number_alone(dataset, make):
    batches = take(make(dataset, seed=3), 300)
    assert len(set(drawn(batches) + drawn(take(make(dataset, seed=4), 300)))) == 600
    sampler = make(recorder.load(dataset.path), seed=3)
    assert isinstance(sampler, recorder.Sampler)
    for number in (299, 0, 64, 63, 256, 1):
        assert_same(sampler[number], batches[number], dtypes=True)
    assert_same(next(sampler), batches[0])
    assert_same(sampler[0], batches[0])


@pytest.mark.parametrize("ranks", [{}, {"rank": 1, "world_size": 3}])
def test_a_stream_resumes_from_its_position(dataset, make, ranks):
    sampler = make(dataset, **ranks)
    batches = [next(sampler), *take(sampler, 4), next(sampler)]
    assert_same(batches, take(make(dataset, **ranks), 6))
    assert sampler.position == 6
    resumed = make(dataset, start=sampler.position, **ranks)
    copy = pickle.loads(pickle.dumps(sampler))
    rest = take(sampler, 3)
    assert_same(resumed[2], rest[2])
    assert_same([take(resumed, 3), take(copy, 3)], [rest, rest])
    assert resumed.position == copy.position == 9


def test_ranks_deal_out_the_single_stream(dataset, make):
    single = take(make(dataset), 12)
    for rank in range(3):
        assert_same(take(make(dataset, rank=rank, world_size=3), 4), single[rank::3])


def test_the_choice_of_fields_does_not_change_the_draw(dataset):
    fewer = dataset.windows(16, 4, fields=["actions"])
    assert drawn(take(fewer, 3)) == drawn(take(dataset.windows(16, 4), 3))


def test_a_batch_is_never_overwritten_and_may_be_written_to(dataset, make):
    sampler = make(dataset)
    kept = take(sampler, 3)
    for batch in [*take(sampler, 300), sampler[0], sampler[302]]:
        for leaf in leaves(batch):
            leaf[...] = 1
    assert_same([*kept, sampler[302]], [make(dataset)[number] for number in (0, 1, 2, 302)])
    arrays = leaves(kept[0])
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


@pytest.mark.parametrize("convert", ["numpy", "memoryview", "torch", "jax"])
def test_large_batches_reuse_memory_only_once_nothing_refers_to_it(path, convert):
    import jax
    import torch

    keep = {"numpy": np.asarray, "memoryview": memoryview, "torch": torch.from_numpy}
    sampler = stamped(path, frames).transitions(128, seed=0)
    kept, addresses = [], set()
    for number in range(24):
        batch = next(sampler)
        addresses.add(batch["observations"].ctypes.data)
        if number % 8 == 0:
            part = keep.get(convert, jax.device_put)(batch["observations"][4:])
            kept.append((part, batch["actions"][4:, 0]))
    assert batch["observations"].nbytes > 1 << 20 and len(addresses) < 12
    for part, stamps in kept:
        assert_same(np.asarray(part), frames(stamps))


def test_a_pickle_outlives_sealing_and_growth(path, make):
    episodes = [episode(number, plan) for number, plan in enumerate(PLANS)]
    with recorder.Writer(path) as writer:
        for each in episodes:
            writer.add(each)
        sampler = make(recorder.load(path))
        want, pickled = [sampler[number] for number in range(3)], pickle.dumps(sampler)
        writer.add(episodes[0])
    write(path, episodes)
    assert_same(take(pickle.loads(pickled), 3), want)
    assert_same(take(sampler, 3), want)


@pytest.mark.parametrize("writers", [1, 2])
def test_fields_that_are_not_asked_for_are_not_read(path, writers):
    for _ in range(writers):
        write(path, [episode(number, plan) for number, plan in enumerate(PLANS)])
    for shard in path.glob("shards/*.h5"):
        with h5py.File(shard) as file:
            offset = file["observations"].id.get_offset()
        shard.chmod(0o644)
        with shard.open("r+b") as file:
            file.seek(offset)
            file.write(b"damaged!")
    dataset, fields = recorder.load(path), ["actions", "rewards"]
    for batch in (next(dataset.transitions(9, fields=fields)), dataset.arrays(fields=fields)):
        assert_same(batch["rewards"], batch["actions"] + 0.5)
    assert next(dataset.windows(9, 2, fields=fields))["actions"][:, 0].all()
    with pytest.raises(DamageError):
        next(dataset.transitions(500))


def test_ranks_come_from_a_torch_process_group(dataset, tmp_path):
    pytest.importorskip("torch")
    script = """
        import os, sys
        os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
        import torch.distributed as dist
        import recorder

        path, store, rank = sys.argv[1:]
        dist.init_process_group("gloo", init_method=f"file://{store}", rank=int(rank), world_size=2)
        sampler = recorder.load(path).transitions(16)
        print([tuple(next(sampler)["actions"].tolist()) for _ in range(3)])
        dist.barrier()
        dist.destroy_process_group()
    """
    with ExitStack() as stack:
        store = tmp_path / "store"
        ranks = [stack.enter_context(child(script, dataset.path, store, n)) for n in range(2)]
        outputs = [process.communicate(timeout=120)[0].splitlines()[-1] for process in ranks]
    single = drawn(take(dataset.transitions(16), 6))
    assert outputs == [str(single[0::2]), str(single[1::2])]


def test_ranks_come_from_the_launcher_unless_given(dataset, monkeypatch):
    pytest.importorskip("torch")
    single = take(dataset.transitions(16), 4)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert_same(take(dataset.transitions(16), 2), single[1::2])
    assert_same(take(dataset.transitions(16, rank=0, world_size=1), 4), single)


def loader(source, method=None, **options):
    data = pytest.importorskip("torch.utils.data")
    workers = {"num_workers": 2, "multiprocessing_context": method, "timeout": 120}
    return data.DataLoader(source, batch_size=None, **(workers if method else {}), **options)


@pytest.mark.parametrize("method", [None, "fork"])
def test_a_loader_gives_the_stream(dataset, make, method):
    options = {"start": 5, "rank": 1, "world_size": 2}
    got = take(loader(make(dataset, **options), method), 7)
    assert_same(got, take(make(dataset, **options), 7), dtypes=True)


@pytest.mark.parametrize("method", [None, "fork"])
def test_a_loader_gives_one_pass_over_trajectories(dataset, method):
    trajectories = dataset.trajectories(2, shuffle=True)
    assert_same(list(loader(trajectories, method)), list(trajectories), dtypes=True)


def test_spawned_workers_give_the_same_frames_and_text_after_a_read():
    data = pytest.importorskip("torch.utils.data")
    with stored(layout="shards and journal", rich=True) as dataset:
        samplers = [dataset.trajectories(4), *(make(dataset) for make in SAMPLERS.values())]
        want = [sampler[number] for sampler in samplers for number in range(3)]
        # One loader for all of them, because a spawned worker takes seconds to start.
        source = data.ConcatDataset([data.Subset(sampler, range(3)) for sampler in samplers])
        assert_same(list(loader(source, "spawn")), want, dtypes=True)


def test_iterating_inside_workers_strides_over_them(dataset):
    data = pytest.importorskip("torch.utils.data")
    sampler = dataset.transitions(16)

    class Stream(data.IterableDataset):
        def __iter__(self):
            yield from sampler

    assert_same(take(loader(Stream(), "fork"), 7), take(dataset.transitions(16), 7))


def memory_of_own():
    """This process's anonymous and shared-memory bytes that no other process maps."""
    total, on_disk = 0, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        name, *rest = line.split()
        if not name.endswith(":"):
            on_disk = rest[-1].endswith((".h5", ".so")) or ".so." in rest[-1]
        elif name == "Private_Dirty:" and not on_disk:
            total += int(rest[0]) * 1024
    return total


class Growth:
    """Gives the memory that a worker gains by unpickling a sampler, if need be, and drawing."""

    def __init__(self, sampler):
        self.sampler, self.before = sampler, None

    def __reduce__(self):
        return Growth._measured, (_Baseline(), self.sampler)

    @staticmethod
    def _measured(before, sampler):
        growth = Growth(sampler)
        growth.before = before
        return growth

    def __len__(self):
        return 2

    def __getitem__(self, _):
        before = self.before or memory_of_own()
        for number in range(200):
            self.sampler[number]
        return memory_of_own() - before


class _Baseline:
    def __reduce__(self):
        return memory_of_own, ()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_workers_share_one_copy_of_the_data(path, method):
    observations = np.random.default_rng(0).random((20_001, 200), np.float32)
    for _ in range(4):
        dataset = write(path, [Episode(**counting(20_000, observations=observations))])
    sampler = dataset.transitions(256)
    for number in range(200):  # A page counts as shared once the parent has touched it.
        sampler[number]
    growths = list(loader(Growth(sampler), method))
    assert len(growths) == 2
    assert max(growths) < 0.4 * 4 * observations.nbytes
