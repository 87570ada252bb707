"""The fuzzer's process: TALLY FILE... -- libFuzzer's arguments.

An input's first byte picks a file, and the rest takes its place. Whatever is then read must come
out or be refused with one of our errors, within a cap on memory.
"""

import random
import resource
import sys
import traceback
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["recorder"]):
    import recorder
    import recorder.replay.dataset
from faults.forgery import editable, forged, mutated

MEMORY_CAP = 2 << 30
_split = sys.argv.index("--")
_tally, *_files = map(Path, sys.argv[1:_split])
_originals = [bytes([number]) + editable(file) for number, file in enumerate(_files)]
_seen = set()


def read_all(path):
    dataset = recorder.load(path)
    _ = dataset.metadata, dataset.recordings, dataset.env_id, dataset.ids, dataset.ends
    _ = dataset.observation_space, dataset.action_space
    for view in [dataset.agent(name) for name in dataset.agents[:2]] or [dataset]:
        _ = view.leaves
        for episode in view[:: max(len(view) // 3, 1)]:
            _ = episode.observations, episode.actions, episode.rewards, episode.infos
            _ = episode.extras, episode.seed, episode.ticks, episode.initial_reward
    if len(dataset):
        dataset[-1]
        next(iter(dataset.transitions(4, seed=0)))


def try_input(data):
    file = _files[data[0] % len(_files)] if data else _files[0]
    original, content = file.read_bytes(), forged(file, data[1:])
    root = next(folder for folder in file.parents if (folder / "dataset.json").exists())
    file.unlink()
    file.write_bytes(content)
    try:
        read_all(root)
        outcome = "read"
    except recorder.RecorderError:
        outcome = "refused"
    except Exception as error:
        outcome, frame = "failed", traceback.extract_tb(error.__traceback__)[-1]
        if (place := (frame.filename, frame.lineno)) not in _seen:
            _seen.add(place)
            print(file.name, traceback.format_exc(-4), flush=True)
    file.unlink()
    file.write_bytes(original)
    with _tally.open("a") as tally:
        print(outcome, file=tally)


def mutate(data, most, seed):
    rng = random.Random(seed)
    if rng.random() < 0.5:  # the corpus fills up with inputs that are refused early
        data = rng.choice(_originals)
    if rng.random() < 0.3:
        return data[:1] + atheris.Mutate(data[1:], most - 1)
    return (data[:1] + mutated(data[1:], rng))[:most]


warnings.simplefilter("ignore")
resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
atheris.Setup([sys.argv[0], *sys.argv[_split + 1 :]], try_input, custom_mutator=mutate)
atheris.Fuzz()
