"""select, save, merge, set_metadata and their commands."""

from pathlib import Path

import numpy as np
import pytest
import stamped
from click.testing import CliRunner
from helpers import assert_same, counting, files, info_row, record_stamps, write

import recorder
from recorder.cli import main

GAMES = Path(__file__).parents[1] / "sample_data" / "tictactoe"


def assert_same_episodes(got, want):
    assert len(got) == len(want) > 0
    for one, other in zip(got, want, strict=True):
        for name in ("id", "seed", "options", "end", "has_final_observation", "ordinal"):
            assert getattr(one, name) == getattr(other, name), name
        for name in ("observations", "actions", "rewards", "terminations", "truncations", "extras"):
            assert_same(getattr(one, name), getattr(other, name), name, dtypes=True)
        for t in range(len(other) + 1):
            assert_same(info_row(one.infos, t), info_row(other.infos, t), "infos", dtypes=True)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture
def scored(path):
    """Episode n has n + 1 steps and the return 10 n. The odd ones end in success."""
    episodes = []
    for n in range(10):
        rewards, infos = np.append(np.zeros(n), 10.0 * n), [{"lost": True}] * (n + 1)
        last = {"success": bool(n % 2), "task": {"name": "ab"[n > 6]}} if n else {}
        ending = {"terminations": np.zeros(n + 1, bool)} if n < 2 else {}
        fields = counting(n + 1, rewards=rewards, infos=[*infos, last], **ending)
        episodes.append(recorder.Episode(**fields))
    return write(path, episodes)


@pytest.mark.parametrize(
    ("conditions", "numbers"),
    [
        ({}, range(10)),
        ({"min_return": 30, "max_return": 50}, [3, 4, 5]),
        ({"min_length": 9}, [8, 9]),
        ({"max_length": 2}, [0, 1]),
        ({"ends": "interrupted"}, [0, 1]),
        ({"best": 0.3}, [7, 8, 9]),
        ({"best": 0.01}, [9]),
        ({"infos": {"success": True}}, [1, 3, 5, 7, 9]),
        ({"infos": {"success": False}}, [2, 4, 6, 8]),
        ({"infos": {"lost": True}}, range(10)),
        ({"infos": {"task/name": "b", "success": 1}}, [7, 9]),
        ({"infos": {"success": False}, "best": 0.5}, [6, 8]),
        ({"infos": {"success": True}, "min_return": 1000, "best": 0.5}, []),
    ],
)
def test_select_keeps_the_episodes_that_meet_every_condition(scored, conditions, numbers):
    assert (recorder.select(scored, **conditions).lengths - 1).tolist() == list(numbers)


def test_the_partial_return_of_a_cut_episode_is_not_the_best(tmp_path):
    recorder.collect("Pendulum-v1", tmp_path / "run", steps=403, seed=0)
    dataset = recorder.load(tmp_path / "run")
    assert dataset.lengths[dataset.returns.argmax()] == 3
    assert recorder.select(dataset, best=0.3).returns.tolist() == [dataset.returns[:2].max()]
    assert recorder.select(dataset, best=1).ids == dataset.ids


@pytest.mark.parametrize(
    ("conditions", "message"),
    [({"best": 10}, "share"), ({"ends": ["done"]}, "terminated"), ({"infos": {"x": 1}}, "success")],
)
def test_select_says_what_is_available(scored, conditions, message):
    with pytest.raises(recorder.ContractError, match=message):
        recorder.select(scored, **conditions)


@pytest.mark.parametrize("layout", stamped.LAYOUTS)
def test_a_saved_view_has_the_same_episodes_and_leaves_its_source_alone(layout, path, monkeypatch):
    with stamped.stored(layout=layout, rich=True) as source:
        before = files(source.path)
        monkeypatch.setattr("recorder.core.columns.compress", None)  # frames must move as they are
        saved = recorder.save(source[[8, 2, 0, 2, 6, 7]], path)
        assert_same_episodes(saved, source[[0, 2, 6, 7, 8]])
        assert saved.observation_space == source.observation_space
        assert files(source.path) == before


def test_a_saved_view_keeps_provenance_and_metadata(path, tmp_path):
    recorder.collect("CartPole-v1", path, episodes=3, seed=1, metadata={"a": 1, "gone": 2})
    recorder.collect("CartPole-v1", path, episodes=3, seed=2, metadata={"policy": "second"})
    recorder.set_metadata(path, author="the lab", gone=None)
    source = recorder.load(path)
    saved = recorder.save(source[:3], tmp_path / "first")
    assert saved.recordings == source.recordings[:1]
    assert saved.metadata == {"a": 1, "policy": "second", "author": "the lab"}
    assert saved[0].seed is not None
    assert recorder.replay_dataset(saved)["ok"]


def test_merge_holds_each_id_once_in_order_of_recording(tmp_path):
    first, _ = record_stamps(tmp_path / "a", 4)
    second, _ = record_stamps(tmp_path / "b", 3, index=1)
    merged = recorder.merge([second, first[1:], first[:2]], tmp_path / "both")
    assert_same_episodes(merged, [*first, *second])
    assert merged.leaves["actions"].raw_bytes == sum(
        ds.leaves["actions"].raw_bytes for ds in (first, second)
    )


def test_merge_names_the_difference_between_spaces_and_leaves_nothing(scored, tmp_path):
    other, _ = record_stamps(tmp_path / "other", 1)
    with pytest.raises(recorder.DatasetError, match=r"Cannot merge .*other.*observations has"):
        recorder.merge([scored, other], tmp_path / "both")
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["dataset", "other"]


def test_games_are_saved_whole(path):
    source = recorder.load(GAMES)
    chosen = recorder.select(source, min_length=7)
    saved = recorder.save(chosen, path)
    assert 0 < len(saved) < len(source)
    assert (saved.ids, saved.agents) == (chosen.ids, source.agents)
    for agent in source.agents:
        assert_same_episodes(saved.agent(agent), chosen.agent(agent))
    with pytest.raises(recorder.ContractError, match="without their games"):
        recorder.save(source.agent(source.agents[0]), path, force=True)


def test_only_a_dataset_that_is_no_source_is_replaced_and_only_by_force(scored, tmp_path):
    recorder.save(scored[:2], tmp_path / "copy")
    with pytest.raises(recorder.DatasetError, match="--force"):
        recorder.save(scored, tmp_path / "copy")
    assert len(recorder.save(scored[:5], tmp_path / "copy", force=True)) == 5
    for destination in (scored.path, scored.path / "inner", tmp_path):
        with pytest.raises(recorder.DatasetError, match="overlaps"):
            recorder.save(scored[:1], destination, force=True)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "thesis.tex").write_text("mine")
    with pytest.raises(recorder.DatasetError, match="something else"):
        recorder.save(scored, tmp_path / "notes", force=True)
    assert files(tmp_path / "notes") == {"thesis.tex": b"mine"}
    assert len(recorder.load(scored.path)) == 10


def test_metadata_edits_count_in_order_and_scores_must_make_sense(scored):
    recorder.set_metadata(scored.path, description="first", ref_min_score=0)
    recorder.set_metadata(scored.path, description="second", ref_max_score=90.0)
    for values in ({"ref_max_score": -1}, {"ref_min_score": "low"}, {"ref_max_score": np.nan}):
        with pytest.raises(recorder.ContractError, match="ref_m"):
            recorder.set_metadata(scored.path, **values)
    want = {"description": "second", "ref_min_score": 0, "ref_max_score": 90.0}
    assert recorder.load(scored.path).metadata == want


def test_the_commands_filter_split_merge_and_describe(scored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run("filter", "dataset", "good", "--info", "success=true", "--best", "0.4")
    assert result.stdout == "Wrote 2 episodes (18 steps) to good\n"
    assert recorder.load("good").returns.tolist() == [70, 90]
    recorder.collect("CartPole-v1", "poles", episodes=60)
    assert run("split", "poles", "a=0.5", "b=0.5", "--seed", 3).exit_code == 0
    want = recorder.load("poles").split(0.5, 0.5, seed=3)
    assert [recorder.load(name).ids for name in "ab"] == [view.ids for view in want]
    assert run("merge", "b", "a", "-o", "both").exit_code == 0
    assert recorder.load("both").ids == recorder.load("poles").ids
    assert run("metadata", "both", "--author", "42", "--set", "year=2027").exit_code == 0
    assert recorder.load("both").metadata == {"author": "42", "year": 2027}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("filter dataset new", "at least one condition"),
        ("filter dataset new --min-return 1000", "None of the 10"),
        ("filter dataset dataset --best 0.5 --force", "overlaps"),
        ("split dataset new=0.5", "train=0.9"),
        ("split dataset new=0.5 other=0.2", "add up"),
        ("split dataset other=0.999999 new=0.000001", "none of the 10"),
        ("merge dataset absent -o new", "no dataset"),
        ("metadata dataset", "something to set"),
        ("compact absent", "no dataset"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(scored, monkeypatch, arguments, message):
    monkeypatch.chdir(scored.path.parent)
    result = run(*arguments.split())
    assert result.exit_code != 0
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert [entry.name for entry in Path().iterdir()] == ["dataset"]
