"""Importing other people's Parquet logs."""

import io

import gymnasium as gym
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium.spaces import Discrete
from PIL import Image
from table_data import imported

from recorder import DatasetError

LENGTHS = (3, 1, 4)
OBSERVED = [[0, 1, 2, 3], [100, 101], [200, 201, 202, 203, 204]]
UNKNOWN_FINALS = [[*own[:-1], own[-2]] for own in OBSERVED]


def log(lengths=LENGTHS):
    """Step t of episode e observes 100e + t, and every episode terminates."""
    episode = np.repeat(np.arange(len(lengths)), lengths)
    step = np.concatenate([np.arange(length) for length in lengths])
    stamp = 100.0 * episode + step
    columns = {"obs": stamp, "action": step, "reward": stamp / 2, "next_obs": stamp + 1}
    ends = {"terminated": step + 1 == np.repeat(lengths, lengths)}
    return pd.DataFrame({"episode": episode, "step": step, **columns, **ends})


@pytest.fixture
def load(tmp_path):
    def load(table, **columns):
        table = pa.Table.from_pandas(table) if isinstance(table, pd.DataFrame) else table
        pq.write_table(table, tmp_path / "log.parquet")
        return imported(tmp_path / "log.parquet", columns=columns)

    return load


def observed(dataset):
    return [episode.observations.tolist() for episode in dataset]


def test_columns_are_mapped_and_the_others_kept(load):
    frame = log().rename(columns={"episode": "game", "step": "n", "reward": "Pay, net"})
    frame = frame.assign(x=frame.pop("obs"), next_x=frame.pop("next_obs"), note=[None, *"bcdefgh"])
    frame = frame.assign(v10=1, v2=2, next_v10=1, next_v2=2, when=pd.Timestamp("2020-01-02"))
    names = {"episode": "game", "step": "n", "reward": "Pay, net", "observation": "x, v*"}
    dataset, notes = load(frame[::-1], **names)
    assert observed(dataset) == [[[x, 2, 1] for x in own] for own in OBSERVED]
    assert dataset.returns.tolist() == [1.5, 50, 403]
    assert dataset[0].extras["note"].tolist() == [None, "b", "c"]
    assert dataset[2].extras["when"][0].startswith("2020-01-02")
    assert "Kept as extras: note, when" in notes
    assert dataset.action_space == Discrete(4)


@pytest.mark.parametrize(
    "names", [("obs_{}", "next_obs_{}"), ("obs.{}", "new_obs.{}"), ("State[{}]", "State Next[{}]")]
)
def test_numbered_columns_make_a_vector(load, names):
    frame = log()
    sources = zip(names, (frame.pop("obs"), frame.pop("next_obs")), strict=True)
    wide = {form.format(n): own + n for form, own in sources for n in sorted(range(12), key=str)}
    dataset, _ = load(frame.assign(**wide))
    assert observed(dataset) == [np.add.outer(own, range(12)).tolist() for own in OBSERVED]


def test_a_number_in_a_lone_columns_name_makes_no_vector(load):
    frame = log().rename(columns={"obs": "s0", "next_obs": "s1"})
    assert observed(load(frame, observation="s0", next_observation="s1")[0]) == OBSERVED


def test_rllib_columns_structs_and_odd_types(load):
    frame = log()

    def tree(values):
        grid = pa.FixedShapeTensorArray.from_numpy_ndarray(np.add.outer(values, np.zeros((2, 2))))
        word = pa.array([str(value) for value in values]).dictionary_encode()
        return pa.StructArray.from_arrays([grid, word], ["grid", "word"])

    columns = {
        "eps_id": [f"ep{9 + number}" for number in frame.episode],
        "obs": tree(frame.obs.to_numpy()),
        "new_obs": tree(frame.next_obs.to_numpy()),
        "actions": pa.array([[step] for step in frame.step], pa.large_list(pa.int8())),
        "action_logp": -frame.obs,
        "rewards": pa.array(frame.reward).cast(pa.decimal128(9, 2)),
        "terminateds": frame.terminated.astype(float),
        "truncateds": ["False"] * len(frame),
        "contacts": [[1.5] * step for step in frame.step],
        "tags": pa.array([[("k", 1)]] * len(frame), pa.map_(pa.string(), pa.int64())),
    }
    dataset, _ = load(pa.table(columns))
    assert [one.observations["grid"][:, 1, 1].tolist() for one in dataset] == OBSERVED
    assert dataset[1].observations["word"].tolist() == ["100.0", "101.0"]
    assert dataset[0].actions.tolist() == [[0], [1], [2]]
    assert dataset.returns.tolist() == [1.5, 50, 403]
    extras = dataset[0].extras
    assert (extras["eps_id"][0], extras["tags"]["k"][0]) == ("ep9", 1)
    assert [list(own) for own in extras["contacts"]] == [[], [1.5], [1.5, 1.5]]
    assert extras["action_logp"].tolist() == [0, -1, -2]


def test_what_pandas_writes_for_nan_is_nan(load):
    frame = log().drop(columns="next_obs").assign(action=np.nan)[:1]
    dataset, _ = load(frame.assign(obs=[[1.5, np.nan]]))
    np.testing.assert_array_equal(dataset[0].observations, [[1.5, np.nan]] * 2)
    assert np.isnan(dataset[0].actions).all()


@pytest.mark.parametrize("last", [0, np.nan])
def test_a_reset_in_place_of_the_final_observation_is_not_stored(load, last):
    dataset, notes = load(log().assign(next_obs=[*log().obs[1:], last]))
    assert "equals the next episode's first" in notes
    assert observed(dataset) == UNKNOWN_FINALS
    assert not dataset.has_final_observation.any()


def test_resets_are_found_env_by_env(load):
    one = log().assign(next_obs=np.roll(log().obs, -1), env=0).drop(columns=["episode", "step"])
    other = one.assign(obs=one.obs + 1000, next_obs=one.next_obs + 1000, env=1)
    dataset, _ = load(pd.concat([one, other]).sort_index(kind="stable"))
    assert observed(dataset)[::2] == UNKNOWN_FINALS
    assert not dataset.has_final_observation.any()


def test_an_env_that_runs_on_through_its_ends_keeps_its_final_observations(load):
    dataset, _ = load(log().assign(obs=np.arange(8.0), next_obs=np.arange(8.0) + 1))
    assert observed(dataset) == [[0, 1, 2, 3], [3, 4], [4, 5, 6, 7, 8]]


def test_a_vector_envs_reset_rows_are_not_taken_for_steps(load):
    envs, rows = gym.make_vec("CartPole-v1", 2, "sync"), []
    seen, _ = envs.reset(seed=0)
    for _ in range(40):
        after, paid, ended, _, _ = envs.step(np.zeros(2, int))
        rows += [(n, seen[n], 0, paid[n], after[n], ended[n]) for n in range(2)]
        seen = after
    frame = pd.DataFrame(rows, columns=["env", "obs", "action", "reward", "next_obs", "done"])
    with pytest.raises(DatasetError, match="reset and no step"):
        load(frame)
    dataset, _ = load(frame[frame.reward != 0])
    assert dataset.has_final_observation.all()
    assert dataset.total_steps == frame.reward.sum()


def test_next_done_goes_before_a_done_that_is_the_previous_steps(load):
    frame = log().rename(columns={"terminated": "next_done"}).drop(columns=["episode", "step"])
    dataset, _ = load(frame.assign(done=np.roll(frame.next_done, 1)))
    assert observed(dataset) == OBSERVED


def test_no_file_of_a_folder_is_passed_over_in_silence(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    log()[:4].to_parquet(folder / "a.parquet")
    log()[4:].to_parquet(folder / "b_000000_0")
    (folder / "README").write_text("text")
    (tmp_path / "far").mkdir()
    (folder / "more").symlink_to(tmp_path / "far")
    dataset, notes = imported(folder)
    assert observed(dataset) == OBSERVED
    assert "more is a link to a folder" in notes


def test_pictures_are_decoded(load):
    frames = np.random.default_rng(0).integers(256, size=(8, 5, 6, 3), dtype=np.uint8)
    files = [io.BytesIO() for _ in frames]
    for frame, file in zip(frames, files, strict=True):
        Image.fromarray(frame).save(file, "PNG")
    dataset, _ = load(log().drop(columns="next_obs").assign(obs=[f.getvalue() for f in files]))
    np.testing.assert_array_equal(dataset[2].observations, frames[[4, 5, 6, 7, 7]])


def test_shuffled_rows_are_ordered_through_the_disk(load, monkeypatch):
    monkeypatch.setattr("recorder.formats.arrow.source._BATCH_ROWS", 50)
    monkeypatch.setattr("recorder.formats.arrow.ordering._LOT_ROWS", 64)
    monkeypatch.setattr("recorder.formats.arrow.ordering.HELD_BYTES", 5000)
    lengths = np.random.default_rng(0).integers(1, 90, 30)
    frame = log(lengths).sample(frac=1, random_state=0)
    dataset, _ = load(frame.assign(note=frame.obs.astype(str)))
    assert observed(dataset) == [
        list(range(100 * e, 100 * e + n + 1)) for e, n in enumerate(lengths)
    ]
    assert all([*map(float, one.extras["note"])] == [*one.observations[:-1]] for one in dataset)


@pytest.mark.parametrize("left_out", ["", "step", "episode", "episode step", "episode terminated"])
def test_the_envs_of_a_vector_log_stay_apart(load, monkeypatch, left_out):
    monkeypatch.setattr("recorder.formats.arrow.source._BATCH_ROWS", 3)
    frame = log((3, 2, 4)).drop(columns=["next_obs", *left_out.split()])
    both = pd.concat([frame.assign(env_id=0), frame.assign(env_id=1, obs=-frame.obs - 1)])
    dataset, _ = load(both.sort_index(kind="stable"))
    own = [[0, 1, 2, 2], [100, 101, 101], [200, 201, 202, 203, 203]]
    assert sorted(observed(dataset)) == sorted(own + [[-x - 1 for x in one] for one in own])
    assert not dataset.has_final_observation.any()


def test_flags_end_episodes_and_an_unflagged_tail_is_interrupted(load):
    frame = log().drop(columns=["episode", "step", "reward"])[:-1]
    dataset, notes = load(frame.assign(done=frame.pop("terminated"), timeout=frame.obs == 100))
    assert observed(dataset) == [*OBSERVED[:2], OBSERVED[2][:-1]]
    assert dataset.ends.tolist() == ["terminated", "truncated", "interrupted"]
    assert dataset.returns.tolist() == [0, 0, 0]
    assert "No column holds rewards" in notes and "1 episode with no end flag" in notes


def test_a_flag_ends_an_episode_though_its_id_goes_on(load):
    dataset, notes = load(log().drop(columns=["step", "next_obs"]).assign(episode=7))
    assert observed(dataset) == UNKNOWN_FINALS
    assert "on 2 rows" in notes


def test_a_missing_row_gets_no_made_up_successor(load):
    dataset, notes = load(log().drop(columns="next_obs", index=6))
    assert observed(dataset)[2:] == [[200, 201, 201], [203, 203]]
    assert dataset.ends.tolist()[2:] == ["interrupted", "terminated"]
    assert "skips numbers" in notes


def test_a_shuffled_replay_buffer_keeps_each_transition(load):
    frame = log().drop(columns=["episode", "step"]).sample(frac=1, random_state=1)
    arrays = load(frame)[0].arrays()
    assert arrays["observations"].tolist() == frame.obs.tolist()
    assert arrays["next_observations"].tolist() == frame.next_obs.tolist()


def test_a_last_row_with_no_action_gives_the_final_observation(load):
    frame = log((4, 2, 5)).drop(columns="next_obs")
    frame["x"] = frame.obs
    frame[["action", "reward"]] = frame[["action", "reward"]].mask(frame.terminated, axis=0)
    dataset, _ = load(frame)
    assert observed(dataset) == OBSERVED
    assert dataset.has_final_observation.all() and set(dataset.ends) == {"terminated"}
    assert dataset[1].infos["final"]["x"].tolist() == [None, 101]


@pytest.mark.parametrize("clock", [lambda t: t / 10, lambda t: pd.to_datetime(t, unit="s")])
def test_a_time_orders_rows(load, clock):
    frame = log().drop(columns="next_obs")[::-1]
    assert observed(load(frame.assign(t=clock(frame.pop("step"))))[0]) == UNKNOWN_FINALS


def test_partitions_and_files_that_continue_each_other(tmp_path):
    log().to_parquet(tmp_path / "hive", partition_cols=["episode"])
    (tmp_path / "hive" / "_SUCCESS").touch()
    assert observed(imported(tmp_path / "hive")[0]) == OBSERVED
    (tmp_path / "parts").mkdir()
    frame = log()
    frame[:2].to_parquet(tmp_path / "parts" / "part-9.parquet")
    frame[:0].to_parquet(tmp_path / "parts" / "part-10.parquet")
    later = frame[2:].assign(late=1).astype({"action": "int32"})
    later.to_parquet(tmp_path / "parts" / "part-11.parquet")
    dataset, _ = imported(tmp_path / "parts")
    assert observed(dataset) == OBSERVED
    assert dataset[0].extras["late"].tolist() == [None, None, 1]


@pytest.mark.parametrize("left_out", [[], ["step"]])
def test_files_that_each_count_from_zero_are_not_joined(tmp_path, left_out):
    (tmp_path / "logs").mkdir()
    for name in "ab":
        frame = log().drop(columns=["next_obs", "terminated", *left_out])
        frame.to_parquet(tmp_path / "logs" / f"{name}.parquet")
    dataset, _ = imported(tmp_path / "logs")
    assert observed(dataset) == UNKNOWN_FINALS * 2
    assert dataset[3].extras["file"][0] == "b.parquet"


BARE = log().drop(columns="next_obs")
FAULTS = {
    "no column looks like the observation.*--column.*episode, step": (BARE.drop(columns="obs"), {}),
    "no column 'pay' for the reward": (BARE, {"reward": "pay"}),
    "no role 'rewards'": (BARE, {"rewards": "reward"}),
    "two rows for episode 0, step 0": (pd.concat([BARE, BARE]), {}),
    "--column time=step": (BARE.assign(step=BARE.step * 4), {}),
    "no column says where episodes end": (BARE[["obs", "action"]], {}),
    "repeats or goes back": (pd.concat([BARE, BARE]).sort_index().drop(columns="episode"), {}),
    "reward is empty at episode 0, step 1": (
        BARE.assign(reward=BARE.reward.mask(BARE.obs == 1)),
        {},
    ),
    "episode is empty": (BARE.assign(episode=BARE.episode.mask(BARE.obs == 1)), {}),
    "one flag a row": (BARE.assign(terminated=0.5), {}),
    "most rows have an end flag": (BARE.assign(terminated=True), {}),
    "on episodes' first rows": (log((3, 2, 3)).assign(terminated=lambda f: f.step == 0), {}),
    "comes back to earlier values": (pd.concat([BARE, BARE])[["episode", "obs", "action"]], {}),
    "a row must be a single step": (BARE.groupby("episode").agg(list), {}),
    "one number a row": (BARE.assign(reward=[[1, 2]] * 8), {}),
    "it has no rows": (BARE[:0], {}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_with_its_file(load, tmp_path, message):
    frame, columns = FAULTS[message]
    with pytest.raises(DatasetError, match=f"log.parquet: .*{message}"):
        load(frame, **columns)
    assert [path.name for path in tmp_path.iterdir()] == ["log.parquet"]


def test_a_cut_file_and_a_link_out_of_the_folder_are_refused(tmp_path):
    log().to_parquet(tmp_path / "whole.parquet")
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "a.parquet").write_bytes((tmp_path / "whole.parquet").read_bytes()[:-9])
    with pytest.raises(DatasetError, match="a.parquet: it is cut short"):
        imported(tmp_path / "logs")
    (tmp_path / "logs" / "b.parquet").symlink_to(tmp_path / "whole.parquet")
    with pytest.raises(DatasetError, match="b.parquet: it leads outside"):
        imported(tmp_path / "logs")
