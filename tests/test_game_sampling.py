"""Samplers on agents, pooled agents and whole games, against what plain loops logged."""

import pickle

import numpy as np
import pytest
from games import Relay, play_aec, play_parallel
from helpers import assert_same, row
from zoo import AEC, PARALLEL, Edited, rps, run_blind, tictactoe

import recorder

POOLS = [["stayer"], ["joiner"], ["leaver", "idler", "joiner"]]
STEP = ["observations", "actions", "rewards", "terminations", "truncations", "infos/action_mask"]
STEP += ["next_observations", "next_infos/action_mask", "extras/value", "ticks"]
WHERE = ["episodes", "timesteps"]
STATES = ["state", "next_state"]


@pytest.fixture(scope="module", params=["parallel", "aec"])
def played(request, tmp_path_factory):
    """Two recordings of Relay, one of them unsealed, and their logs."""
    path, is_aec = tmp_path_factory.mktemp("games") / "dataset", request.param == "aec"
    make, play = (AEC["relay"], play_aec) if is_aec else (Relay, play_parallel)

    def attach(actions):
        value = actions / 2 if is_aec else {agent: a / 2 for agent, a in actions.items()}
        recorder.attach(env, value=value)

    with recorder.record(make(), path) as env:
        logs = [play(env, seed, before_step=attach) for seed in (1, 2)]
    with recorder.record(make(), path) as env:
        logs += [play(env, seed, before_step=attach) for seed in (3, 4)]
        yield recorder.load(path), logs


def step_of(log, agent, t):
    part = log.parts[agent]
    is_last = t == len(part.actions) - 1
    return {
        "observations": part.observations[t],
        "actions": part.actions[t],
        "rewards": part.paid[t + 1],
        "terminations": is_last and part.flags[0],
        "truncations": is_last and part.flags[1],
        "infos": {"action_mask": part.infos[t]["action_mask"]},
        "next_observations": part.observations[t + 1],
        "next_infos": {"action_mask": part.infos[t + 1]["action_mask"]},
        "extras": {"value": part.actions[t] / 2},
        "ticks": part.ticks[t],
    }


def with_states(log, agent, t):
    """Relay's state is (seed, round), and an observation (seed, agent, round)."""
    step = step_of(log, agent, t)
    return step | {"state": step["observations"][::2], "next_state": step["next_observations"][::2]}


def zeros_like(tree):
    if isinstance(tree, dict):
        return {key: zeros_like(value) for key, value in tree.items()}
    return np.zeros_like(tree)


def assert_has(batch, index, want):
    assert_same(row({key: batch[key] for key in want}, index), want, f"batch[{index}]")


def pooled(logs, names):
    return [(log, agent) for log in logs for agent in names if agent in log.parts]


@pytest.mark.parametrize("names", POOLS, ids="+".join)
def test_an_agents_transitions(played, names):
    ds, logs = played
    view, owners = ds.agent(*names), pooled(logs, names)
    fields = [*STEP, *WHERE, *STATES, "agents"]
    every = [(e, t) for e, (log, a) in enumerate(owners) for t in range(len(log.parts[a].actions))]
    whole, drawn = view.arrays(fields=fields), next(view.transitions(400, fields=fields))
    assert list(zip(whole["episodes"], whole["timesteps"], strict=True)) == every
    assert set(zip(drawn["episodes"], drawn["timesteps"], strict=True)) == set(every)
    for batch in (whole, drawn):
        for index in range(len(every)):
            log, agent = owners[batch["episodes"][index]]
            assert_has(batch, index, with_states(log, agent, batch["timesteps"][index]))
            assert view.agents[batch["agents"][index]] == agent


def test_n_step_transitions_take_the_last_steps_mask_and_state(played):
    ds, logs = played
    batch = ds.agent("joiner").arrays(n_step=3, gamma=0.5, fields=[*STEP, *WHERE, *STATES])
    for index, (game, t) in enumerate(zip(batch["episodes"], batch["timesteps"], strict=True)):
        paid = logs[game].parts["joiner"].paid[t + 1 : t + 4]
        last = with_states(logs[game], "joiner", t + len(paid) - 1)
        want = {key: value for key, value in last.items() if key.startswith("next_")}
        want["state"] = with_states(logs[game], "joiner", t)["state"]
        assert_has(batch, index, want | {"rewards": sum(r * 0.5**k for k, r in enumerate(paid))})


def sequences(view, fields):
    """Each batch, with every row's episode and first time, and whether it is time-major."""
    fields = [*fields, *WHERE]
    for batch in view.trajectories(3, fields=fields):
        yield batch, zip(batch["episodes"], [0] * 3, strict=False), False
    for batch in view.trajectories(3, fields=fields, batch_first=False, pad_last=True):
        yield batch, [(e, 0) for e in batch["episodes"] if e >= 0], True
    batch = next(view.windows(8, 4, fields=fields))
    yield batch, zip(batch["episodes"], batch["timesteps"][:, 0], strict=True), False
    batch = next(view.windows(8, 4, fields=fields, padding="left"))
    yield batch, zip(batch["episodes"], batch["timesteps"][:, -1] - 3, strict=True), False


def check_sequences(view, fields, length_of, want_at):
    seen = set()
    for batch, starts, time_major in sequences(view, fields):
        for number, (episode, start) in enumerate(starts):
            seen.add(episode)
            for place in range(batch["mask"].shape[0 if time_major else 1]):
                index, t = (place, number) if time_major else (number, place), start + place
                is_real = 0 <= t < length_of(episode)
                want = want_at(episode, t) if is_real else zeros_like(want_at(episode, 0))
                assert_has(batch, index, want | {"mask": is_real})
    assert seen == {episode for episode in range(len(view)) if length_of(episode)}


@pytest.mark.parametrize("names", POOLS, ids="+".join)
def test_an_agents_windows_and_trajectories(played, names):
    ds, logs = played
    owners = pooled(logs, names)
    check_sequences(
        ds.agent(*names),
        [*STEP, *STATES],
        lambda episode: len(owners[episode][0].parts[owners[episode][1]].actions),
        lambda episode, t: with_states(*owners[episode], t),
    )


def stacked(trees):
    if isinstance(trees[0], dict):
        return {key: stacked([tree[key] for tree in trees]) for key in trees[0]}
    return np.array(trees)


def tick_of(log, names, tick):
    blank = zeros_like(step_of(log, "stayer", 0)) | {"alive": False}
    steps = [
        step_of(log, agent, log.parts[agent].ticks.index(tick)) | {"alive": True}
        if agent in log.turns[tick]
        else blank
        for agent in names
    ]
    return stacked(steps) | {"state": log.states[tick], "next_state": log.states[tick + 1]}


@pytest.mark.parametrize("names", [None, ["joiner", "stayer"]])
def test_joint_batches(played, names):
    ds, logs = played
    view = pickle.loads(pickle.dumps((ds.joint(*names) if names else ds)[1:]))
    logs, names = logs[1:], names or ["stayer", "leaver", "joiner", "idler"]
    assert view.agents == names
    fields = [*STEP, *STATES, "alive"]
    check_sequences(
        view, fields, lambda game: len(logs[game].turns), lambda g, t: tick_of(logs[g], names, t)
    )
    fields += [*WHERE, "discounts"]
    whole = view.arrays(fields=fields, gamma=0.5)
    assert len(whole["alive"]) == sum(len(log.turns) for log in logs)
    for batch in (whole, next(view.transitions(16, fields=fields, gamma=0.5))):
        for index, (game, t) in enumerate(zip(batch["episodes"], batch["timesteps"], strict=True)):
            want = tick_of(logs[game], names, t)
            want["discounts"] = 0.5 * (want["alive"] & ~want["terminations"])
            assert_has(batch, index, want)


def test_joint_batches_have_the_alive_mask_and_the_state_by_default(played):
    ds, _ = played
    batch = next(ds.windows(2, 5))
    assert (batch["observations"].shape, batch["alive"].shape) == ((2, 5, 4, 3), (2, 5, 4))
    assert (batch["state"].shape, batch["mask"].shape) == ((2, 5, 2), (2, 5))
    assert next(ds.transitions(2))["next_state"].shape == (2, 2)


def test_joint_transitions_never_bootstrap_from_an_unknown_successor(path):
    def withhold(tick, observations, *_):
        observations.pop({2: "leaver", 6: "joiner"}.get(tick), None)

    with recorder.record(Edited(withhold), path) as env:
        run_blind(env)
    ds = recorder.load(path).joint("stayer", "leaver", "joiner")
    batch, [whole] = ds.arrays(), ds.trajectories(1)
    assert batch["alive"][[1, 5]].tolist() == [[True, True, False], [True, False, False]]
    assert batch["discounts"][[1, 5]].tolist() == [[0.99, 0, 0]] * 2
    assert whole["alive"][0, 5].tolist() == [True, False, True]
    assert whole["next_mask"][0, [1, 5]].tolist() == [[True, False, False]] * 2


def test_a_mask_in_the_observation_comes_with_the_next_one(path):
    with recorder.record(tictactoe(), path) as env:
        part = play_aec(env, 0).parts["player_2"]
    batch = recorder.load(path).agent("player_2").arrays()
    assert_same(batch["next_observations"], stacked(part.observations[1:]))


def test_unlike_agents_are_neither_pooled_nor_stacked(path):
    with recorder.record(PARALLEL["speaker"](), path) as env:
        log = play_parallel(env, 0)
    ds = recorder.load(path)
    with pytest.raises(recorder.ContractError, match=r"cannot be pooled.*speaker_0.*listener_0"):
        ds.agent(*ds.agents)
    with pytest.raises(recorder.ContractError, match="observations differs between agents"):
        ds.transitions(4)
    with pytest.raises(recorder.ContractError, match="Name each agent once"):
        ds.agent("nobody")
    actions = ds.arrays(fields=["actions"])["actions"]
    assert actions.T.tolist() == [log.parts[agent].actions for agent in ds.agents]


@pytest.mark.parametrize("field", ["observations", "infos/action_mask"])
def test_an_unlike_agent_is_refused_even_if_it_never_acts(field, path):
    first = {"a": np.ones(2), "b": np.ones(3)}
    with recorder.Writer(path) as writer:
        game = writer.start_game(first, {agent: {"action_mask": first[agent]} for agent in first})
        game.add_step(act={"a": 1}, next_obs={}, rew={}, terminated=True, truncated=False)
    with pytest.raises(recorder.ContractError, match=f"{field} differs between agents"):
        recorder.load(path).arrays(fields=field)


def test_nobody_is_alive_on_ticks_that_repeat_an_edge(played):
    edge, zero = (next(played[0].windows(32, 4, fill=fill)) for fill in ("edge", "zero"))
    for key in ("alive", "terminations", "truncations", "mask"):
        assert_same(edge[key], zero[key], key)
    assert edge["observations"][~edge["mask"]].any()


def test_statistics_mixes_and_splits_of_agents(played):
    ds, logs = played
    paid = [reward for log in logs for reward in log.parts["joiner"].paid[1:]]
    assert ds.agent("joiner").stats()["rewards"]["mean"] == pytest.approx(np.mean(paid))
    mixed = recorder.mix([ds.agent("stayer"), ds.agent("joiner")])
    assert set(next(mixed.transitions(8))["observations"][:, 1]) == {0, 2}
    games, _ = ds.split(0.5, 0.5)
    assert set(ds.agent("stayer", "joiner").split(0.5, 0.5)[0].ids) == set(games.ids)


@pytest.fixture
def duel(path):
    """Two rounds of rock, paper, scissors. Both players' transitions, as (seen, action, reward)."""
    with recorder.record(rps(max_cycles=2), path) as env:
        play_aec(env, 0, script=[0, 1, 2, 2])
    return recorder.load(path), {(3, 0, -1), (1, 2, 0), (3, 1, 1), (0, 2, 0)}


def triples(*columns):
    return set(zip(*(np.ravel(column).tolist() for column in columns), strict=True))


def test_d3rlpy_takes_agents_and_refuses_games(duel):
    from recorder.trainers.d3rlpy import ReplayBuffer

    ds, want = duel
    batch = ReplayBuffer(ds.agent(ds.agents), seed=0).sample_transition_batch(64)
    assert triples(batch.observations.argmax(1), batch.actions, batch.rewards) == want
    with pytest.raises(recorder.ContractError, match=r"holds games.*ds\.agent"):
        ReplayBuffer(ds)


def test_torchrl_takes_agents_and_refuses_games(duel):
    from recorder.trainers.torchrl import replay_buffer

    ds, want = duel
    batch = replay_buffer(ds.agent(ds.agents))[:4]
    assert triples(batch["observation"], batch["action"], batch["next", "reward"]) == want
    with pytest.raises(recorder.ContractError, match=r"holds games.*ds\.agent"):
        replay_buffer(ds)


def test_jax_takes_agents_and_refuses_games(duel):
    import jax

    from recorder.trainers.jax import to_device

    ds, want = duel
    batch = jax.jit(to_device(ds.agent(ds.agents).transitions(64)).sample)(jax.random.key(0))
    assert triples(batch["observations"], batch["actions"], batch["rewards"]) == want
    with pytest.raises(recorder.ContractError, match="one agent's own episodes"):
        to_device(ds.transitions(4))
