"""Logs as people keep them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparse_pe import LSPI, EpisodeKFold, Transitions, ValueEstimator, domains, policy_value

ROOMS = np.array(["attic", "bath", "cellar", "den"])
LOG = domains.chain(4, reward_states=[3]).sample(600, episode_length=20)
AGE = np.tile(np.arange(20), 30)
FRAME = pd.DataFrame(
    {
        "visit": [f"v{episode}" for episode in LOG.episodes],
        "at": pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(AGE, "min"),
        "room": ROOMS[LOG.states],
        "move": np.array(["back", "on"])[LOG.actions],
        "paid": LOG.rewards,
        "chance": 0.5,
    }
)
COLUMNS = {"states": "room", "reward": "paid", "action": "move", "episode": "visit", "time": "at"}
CLEAN = LOG[AGE < 19]


def tabular(**options):
    return ValueEstimator(np.eye(4), discount=0.9, action_values=True, **options)


def read(frame=FRAME, **changes):
    return Transitions.from_frame(frame, **COLUMNS | changes)


def test_an_interleaved_log_is_as_when_grouped():
    order = np.argsort(AGE, kind="stable")
    expected = [sum(0.9**k * LOG.rewards[t + k] for k in range(20 - AGE[t])) for t in order]
    assert_allclose(LOG[order].returns(0.9), expected)
    fit = ValueEstimator(np.eye(4), discount=0.9).fit(LOG)
    assert fit.score(LOG[order]) == pytest.approx(fit.score(LOG))


def test_any_row_order_gives_the_clean_result():
    frame = FRAME.sample(frac=1, random_state=0)
    before = frame.copy()
    log = read(frame, action_probability="chance")
    pd.testing.assert_frame_equal(frame, before)
    assert len(log) == len(CLEAN)
    assert_allclose(np.sort(log.returns(0.9)), np.sort(CLEAN.returns(0.9)))
    expected = tabular(trace_decay=0.3).fit(CLEAN, policy=[1] * 4).predict(range(4))
    assert_allclose(tabular(trace_decay=0.3).fit(log, policy=["on"] * 4).predict(ROOMS), expected)
    for train, test in EpisodeKFold(3).split(log):
        assert not set(log.episodes[train]) & set(log.episodes[test])


@pytest.mark.parametrize(
    "policy",
    [
        lambda rooms: np.where(rooms == "bath", "back", "on"),
        {"den": "on", "attic": "on", "bath": "back", "cellar": "on"},
        pd.Series(["on", "on", "back", "on"], index=ROOMS[::-1]),
        pd.DataFrame({"on": [1, 1, 0, 1], "back": [0, 0, 1, 0]}, index=ROOMS[::-1]),
        np.eye(2)[[1, 0, 1, 1]],
        lambda rooms: pd.DataFrame({"on": rooms != "bath", "back": rooms == "bath"}),
        {room: {"back" if room == "bath" else "on": 1.0} for room in ROOMS},
    ],
    ids=["function", "dict", "series", "frame", "matrix", "function to frame", "dict of dicts"],
)
def test_a_policy_speaks_in_labels(policy):
    expected = tabular().fit(CLEAN, policy=[1, 0, 1, 1]).predict(range(4))
    assert_allclose(tabular().fit(read(), policy=policy).predict(ROOMS), expected)


@pytest.mark.parametrize(
    "policy",
    [
        pd.Series([1, 1, 0, 1], index=[3, 2, 1, 0]),
        pd.DataFrame({1: [1, 1, 0, 1], 0: [0, 0, 1, 0]}, index=[3, 2, 1, 0]),
        {0: {1: 1}, 1: {0: 1}, 2: {1: 1}, 3: {1: 1}},
    ],
    ids=["series", "frame", "dict of dicts"],
)
def test_numbers_in_an_index_are_states_and_actions(policy):
    for data in (CLEAN, domains.chain(4)):
        expected = tabular().fit(data, policy=[1, 0, 1, 1]).coef_
        assert_allclose(tabular().fit(data, policy=policy).coef_, expected)


@pytest.mark.parametrize(
    ("data", "policy", "cause"),
    [
        (CLEAN, ["on"] * 4, "labels such as 'on'"),
        (read(), lambda rooms: "on", "each of the 4 states that it gets at once"),
        (read(), pd.Series("on", index=ROOMS.repeat(2)), "index repeats"),
        (read(FRAME.assign(room=LOG.states)), pd.Series("on", index=[0, 1, 3, 4]), "lacks 2"),
    ],
)
def test_a_policy_that_does_not_fit_the_log_is_named(data, policy, cause):
    with pytest.raises(ValueError, match=cause):
        tabular().fit(data, policy=policy)


@pytest.mark.parametrize(
    "labels", [("back", "on"), (-1, 1), (10**10, 5), (0.5, 0.25), (True, False)]
)
def test_lspi_answers_in_labels(labels):
    log = read(FRAME.assign(move=np.array(labels)[LOG.actions]))
    lspi = pickle.loads(pickle.dumps(LSPI(tabular()).fit(log)))
    assert lspi.predict(FRAME[["room"]][:5]).tolist() == [labels[1]] * 5
    expected = policy_value(tabular(), CLEAN, [1] * 4).value
    assert policy_value(tabular(), log, lspi).value == pytest.approx(expected)


def test_another_log_may_hold_other_labels():
    fit = tabular().fit(read(), policy=["on"] * 4)
    later = FRAME.assign(room=pd.Categorical(FRAME["room"], ROOMS[::-1]))
    assert fit.score(read(later)) == pytest.approx(fit.score(read()))
    with pytest.raises(ValueError, match=r"labels of the log.*'hall'"):
        fit.predict(["hall"])
    with pytest.warns(UserWarning, match=r"\['floor'\], which are read as the fit's \['room'\]"):
        fit.predict(pd.DataFrame({"floor": ROOMS}))
    with pytest.warns(UserWarning, match="action 'rest' in state 'den'"):
        tabular().fit(read(), policy=["on", "on", "on", "rest"])
    with pytest.raises(ValueError, match="policy must hold labels"):
        tabular().fit(read(), policy=[1] * 4)


@pytest.mark.parametrize(
    ("last", "terminated", "rewards", "ended"),
    [
        ((1, 4.0, False), None, [1, 2], [0, 0]),
        ((1, 4.0, False), True, [1, 2, 4], [0, 0, 1]),
        ((1, 4.0, True), "done", [1, 2, 4], [0, 0, 1]),
        ((None, None, None), "done", [1, 2], [0, 0]),
        ((None, None, True), "done", [1, 2], [0, 1]),
        ((None, None, None), True, [1, 2], [0, 1]),
    ],
)
def test_the_last_row(last, terminated, rewards, ended):
    frame = pd.DataFrame([(1, 1.0, False), (2, 2.0, False), last], columns=["a", "r", "done"])
    frame = frame.assign(x=[0.0, 0.1, 0.2], v=[5, 6, 7])
    for table in (frame, frame.convert_dtypes()):
        log = Transitions.from_frame(
            table, states=["x", "v"], reward="r", action="a", terminated=terminated
        )
        assert_array_equal(log.rewards, rewards)
        assert_array_equal(log.terminated, ended)
        assert_array_equal(log.next_states[:2], [[0.1, 6], [0.2, 7]])
        assert log.truncated[-1] != log.terminated[-1]
        assert repr(log.action_labels.tolist()) == "[1, 2]"


@pytest.mark.parametrize("filler", ["-", None])
@pytest.mark.parametrize("end", ["out", None])
def test_a_stream_whose_episodes_close_with_a_row_that_is_no_step(filler, end):
    closing = AGE == 19
    gaps = {"room": end, "move": filler, "paid": np.nan}
    frame = FRAME.assign(done=closing, **{k: FRAME[k].mask(closing, v) for k, v in gaps.items()})
    log = read(frame, episode=None, time=None, terminated="done")
    assert log.action_labels.tolist() == ["back", "on"]
    assert_array_equal(log.terminated, AGE[~closing] == 18)
    assert_allclose(log.returns(0.9), CLEAN.returns(0.9))
    estimator = ValueEstimator(np.eye(5, 4), discount=0.9, action_values=True)
    by_room = estimator.fit(log, policy=dict.fromkeys(ROOMS, "on")).coef_  # "out" needs no entry
    numbered = read(frame.assign(room=np.where(closing, np.nan, LOG.states)), terminated="done")
    assert_allclose(estimator.fit(numbered, policy=["on"] * 4).coef_, by_room)


def test_a_filler_on_the_last_row_is_no_next_action():
    log = read(FRAME.assign(move=FRAME["move"].mask(AGE == 19, "-")))
    with pytest.raises(ValueError, match="policy is needed"):
        tabular(ridge=1e-6).fit(log)


@pytest.mark.parametrize(
    ("frame", "changes"),
    [
        (FRAME.set_index(["visit", "at"]), {}),
        (FRAME.assign(who=LOG.episodes // 7, nth=LOG.episodes % 7), {"episode": ["who", "nth"]}),
        (FRAME.assign(visit=[each if each % 2 else str(each) for each in LOG.episodes]), {}),
        (FRAME.assign(room=list(np.eye(4)[LOG.states])), {}),
        (FRAME.assign(at=pd.Categorical(AGE.astype(str), AGE[:20].astype(str), ordered=True)), {}),
    ],
    ids=["index", "two keys", "mixed keys", "arrays", "ordered text"],
)
def test_other_ways_to_keep_a_log(frame, changes):
    log = read(frame[::-1], **changes)
    assert_allclose(np.sort(log.returns(0.9)), np.sort(CLEAN.returns(0.9)))
    assert [len(test) for _, test in EpisodeKFold(3).split(log)] == [190] * 3


@pytest.mark.parametrize("paid", [0, LOG.rewards])
def test_large_rewards_that_would_be_lost_warn(paid):
    frame = FRAME.assign(paid=paid + 5.0 * (AGE == 19))
    read(frame, terminated=False)
    with pytest.warns(UserWarning, match="terminated=True"):
        read(frame)


def test_episodes_of_unequal_length_must_say_how_they_stop():
    frame = pd.DataFrame({"trip": [0, 0, 0, 1, 1], "left": [3, 2, 1, 2, 1], "cost": -1.0})
    columns = {"states": "left", "reward": "cost", "episode": "trip"}
    with pytest.raises(ValueError, match="Did they end, or were they cut off"):
        Transitions.from_frame(frame, **columns)
    assert Transitions.from_frame(frame, **columns, terminated=False).truncated.sum() == 2
    ended = Transitions.from_frame(frame, **columns, terminated=True)
    assert_allclose(ValueEstimator(discount=0.999).fit(ended).predict([1, 2]), [-1, -1.999])
    steps = {"states": frame.left, "rewards": frame.cost, "next_states": frame.left - 1}
    with pytest.raises(ValueError, match="Did they end, or were they cut off"):
        Transitions(**steps, episodes=frame.trip)
    Transitions(**steps, episodes=frame.trip, truncated=frame.left == 1)


def test_padding_after_an_episodes_end_warns():
    with pytest.warns(UserWarning, match="60 terminated row.*padding"):
        read(FRAME.assign(done=AGE >= 17), terminated="done")


@pytest.mark.parametrize(
    ("frame", "changes", "cause"),
    [
        (FRAME.to_numpy(), {}, "frame must be"),
        (FRAME[:0], {}, "empty"),
        (FRAME[AGE == 0], {}, "no transition"),
        (FRAME, {"reward": "gain"}, "reward must name one column.*'gain'"),
        (FRAME, {"states": ["paid", "room"]}, "'room' must hold numbers"),
        (FRAME, {"episode": None}, "'at' repeats"),
        (FRAME, {"terminated": "chance"}, "'chance' must hold booleans"),
        (FRAME, {"action_probability": "paid"}, r"action_probabilities must lie in \(0, 1\]"),
        (FRAME.astype({"at": str}), {}, "'at' holds text"),
        (FRAME.assign(paid=FRAME["paid"].mask(FRAME.index == 7)), {}, "'paid' is missing.*index 7"),
        (FRAME.assign(move=FRAME["move"].mask(AGE == 3)), {}, "'move' is missing on 30"),
    ],
)
def test_bad_input_is_named(frame, changes, cause):
    with pytest.raises(ValueError, match=cause):
        read(frame, **changes)


def queue_log(actions, order=None):
    """Return a queue that never moves, and a frame's log of some of its actions."""
    mdp = domains.queue(3, arrival=0, service=[0] * 4)
    mdp.R += np.arange(4) ** 2
    states, taken = np.tile(np.repeat(range(3), 2), len(actions)), np.repeat(actions, 6)
    frame = pd.DataFrame({"s": states, "a": pd.Categorical(taken, order), "e": taken * 3 + states})
    frame["r"] = mdp.R[states, taken]
    return mdp, Transitions.from_frame(frame, states="s", action="a", reward="r", episode="e")


@pytest.mark.parametrize("order", [[3, 2, 1, 0], [1, 2], [2]], ids=str)
@pytest.mark.parametrize("as_matrix", [False, True])
def test_a_model_scores_each_action_by_its_label(order, as_matrix):
    mdp, log = queue_log(order, order)
    policy = np.tile(log.action_labels == 2, (3, 1)) if as_matrix else [2, 2, 2]
    fit = ValueEstimator(np.eye(3), discount=0.9, action_values=True).fit(log, policy=policy)
    assert fit.score(mdp) == pytest.approx(0, abs=1e-18)


def test_a_model_cannot_score_actions_that_are_text():
    log = read(FRAME.assign(room=LOG.states))
    with pytest.raises(ValueError, match="fit has 'back', 'on'"):
        tabular().fit(log, policy=["on"] * 4).score(domains.chain(4), policy=[1] * 4)


def test_a_score_reads_a_matrix_wider_than_the_log_as_the_fit_did():
    _, log = queue_log([1, 2])
    estimator = ValueEstimator(np.eye(3), discount=0.9, action_values=True)
    assert estimator.fit(log, policy=np.eye(4)[[1, 1, 1]]).score(log) == pytest.approx(0, abs=1e-18)


@pytest.mark.parametrize("action", ["move", None])
def test_state_values_are_scored_whatever_the_actions_are_called(action):
    fit = ValueEstimator(np.eye(4), discount=0.9).fit(read(action=action))
    assert fit.score(read(FRAME.assign(move="hop"))) == fit.score(read(action=action))


def test_rows_of_no_weight_cannot_score():
    log = Transitions(states=[0, 0], rewards=[1, 1], next_states=[0, 0], weights=[1, 0])
    with pytest.raises(ValueError, match="weights must not be all zero"):
        ValueEstimator(np.eye(1), discount=0.9).fit(log).score(log[1:])
