import jax
import numpy as np
import pandas
import pytest
from logged_shop import Shop, shop_log

from reverie import InputError
from reverie.config.layers import Layer
from reverie.data import sources
from reverie.settings.for_log import plan_for_log

LOG = shop_log(30)
TEXT = LOG.to_csv(index=False)


@pytest.fixture
def read(tmp_path):
    def read(data, env=None, **settings):
        if isinstance(data, str | bytes):
            (tmp_path / "log.csv").write_bytes(data.encode() if isinstance(data, str) else data)
            data = tmp_path / "log.csv"
        settings = {f"data.{key}": value for key, value in ({"holdout": 0} | settings).items()}
        return plan_for_log("cql", data, env, [Layer("the test", settings)])

    return read


def transitions(plan):
    """Each as a row: the observation, the action, the reward and the successor, or −1 for none."""
    log = plan.episodes.log
    rows, vector = log.steps, log.frames.vector
    following = np.where(log.ending[rows, None] != 0, -1, vector[(rows + 1) % len(vector)])
    return sorted(np.column_stack([vector[rows], log.action[rows], log.reward[rows], following]).tolist())


def with_next(log):
    later = log.groupby("episode")[["price", "left"]].shift(-1)
    return log.assign(next_price=later.price, next_left=later.left)


def test_a_plain_file_needs_no_flag(read):
    plan, following = read(TEXT), with_next(LOG).fillna(-1)
    expected = following[["price", "left", "action", "reward", "next_price", "next_left"]].to_numpy(np.float32)
    assert transitions(plan) == sorted(expected.tolist())
    assert plan.spaces.columns == ("price", "left") and "observation: price, left" in plan.reading
    assert plan.reading[-1].startswith("90 steps in 30 episodes of 3 to 3, of which 30 terminate")


FLAGS = LOG.terminated.map
SAVED = {
    "semicolons and decimal commas": LOG.to_csv(index=False, sep=";", decimal=","),
    "tabs": LOG.to_csv(index=False, sep="\t"),
    "a BOM and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "a title": "Sales and their reward, 2024,,,,\n\n" + TEXT,
    "empty rows": TEXT.replace("\n1,", "\n\n,,,,,\n  \n1,", 1) + ",,,,,\n\n",
    "spaces": TEXT.replace(",", " , "),
    "empty columns": TEXT.replace("\n", ",,\n"),
    "capitals": LOG.rename(columns=str.title).to_csv(index=False),
    "TRUE": LOG.assign(terminated=FLAGS({0: "FALSE", 1: "TRUE"})).to_csv(index=False),
    "yes": LOG.assign(terminated=FLAGS({0: "no", 1: "Yes"})).to_csv(index=False),
    "floats": LOG.astype(float).to_csv(index=False, float_format="%.8f"),
    "a done flag and no episodes": LOG.drop(columns="episode")
    .rename(columns={"terminated": "done"})
    .to_csv(index=False),
    "interleaved": LOG.sort_values("left", ascending=False, kind="stable").to_csv(index=False),
    "named episodes": LOG.assign(episode=LOG.episode.map("customer {}".format)).to_csv(index=False),
    "a no-break space in a name": LOG.assign(episode=LOG.episode.map("shop {}".format))
    .to_csv(index=False)
    .replace(" ", "\xa0", 1),
    "an index, a date and text": LOG.assign(day="2024-01-31", at="31.01.2024", note="a, b", n=range(90)).to_csv(),
    "what gives the outcome away": LOG.assign(
        action_prob=0.5, reward_total=3, next_week=1, NextPrice=2, left_next_0=3
    ).to_csv(index=False),
    "next columns": with_next(LOG).to_csv(index=False),
    "next columns in any order": with_next(LOG)
    .drop(columns="episode")
    .sample(frac=1, random_state=0)
    .to_csv(index=False),
    "a data frame": LOG,
    "a dict of columns": LOG.to_dict("list"),
    "a column of lists": LOG.drop(columns=["price", "left"]).assign(state=LOG[["price", "left"]].to_numpy().tolist()),
    "arrays": {"observations": LOG[["price", "left"]].to_numpy(), "actions": LOG[["action"]].to_numpy()}
    | {"rewards": LOG.reward.to_numpy(), "terminals": LOG.terminated.to_numpy(float)},
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_a_log_as_people_have_it_reads_like_the_clean_one(data, read):
    assert transitions(read(data)) == transitions(read(TEXT))


def test_parquet_and_small_blocks_change_nothing(read, tmp_path, monkeypatch):
    expected = transitions(read(TEXT))
    monkeypatch.setattr(sources, "BLOCK_BYTES", 200)
    monkeypatch.setattr(sources, "BLOCK_ROWS", 7)
    LOG.to_parquet(tmp_path / "log.parquet")
    assert transitions(read(tmp_path / "log.parquet")) == transitions(read(TEXT)) == expected


def test_each_column_is_named_as_used_or_left_out(read):
    reading = "\n".join(read(LOG.assign(step=3 - LOG.left, day="2024-01-31", row=range(90)).to_csv()).reading)
    for line in ("observation: price, left, step", "text or dates: day", "row index: column 1", "only rises: row"):
        assert line in reading


def test_a_gap_in_the_step_number_cuts_the_episode(read):
    assert read(LOG.assign(step=3 - LOG.left).drop(1)[::-1]).episodes.length[-2:].tolist() == [1, 1]


def test_a_step_number_restores_the_order(read):
    log = LOG.assign(step=3 - LOG.left)
    assert transitions(read(log.sample(frac=1, random_state=0), ignore="step")) == transitions(read(LOG))


@pytest.mark.parametrize(
    "labels", [(0, 2, 3), (-1, 0, 1), ("buy", "hold", "sell"), (0.25, 0.5, 1.5), ("007", "08", "9")]
)
def test_actions_are_given_back_as_they_were_written(labels, read):
    plan = read(LOG.assign(action=LOG.action.map(dict(enumerate(labels)))).to_csv(index=False))
    assert [(own := plan.spaces.actions.decode(code), type(own)) for code in range(3)] == [
        (own, type(own)) for own in labels
    ]
    assert transitions(plan) == transitions(read(TEXT))


def test_several_action_columns_are_factors(read):
    plan = read(
        LOG.rename(columns={"action": "action_size"}).assign(action_side=np.where(LOG.price > 0.5, "sell", "buy"))
    )
    decoded = plan.spaces.actions.decode(plan.episodes.log.action)
    assert decoded.tolist() == [
        [own, "sell" if price > 0.5 else "buy"] for own, price in zip(LOG.action, LOG.price, strict=True)
    ]


def test_masks_are_matched_to_actions_by_name(read):
    log = LOG.assign(action=LOG.action.map({0: "buy", 1: "hold", 2: "sell"}))
    plan = read(log.assign(mask_sell=1, mask_wait=0, mask_hold=1, mask_buy=log.action == "buy"))
    assert plan.spaces.actions.labels == (("sell", "wait", "hold", "buy"),)
    assert plan.episodes.log.frames.mask.sum(axis=0).tolist() == [90, 0, 90, (LOG.action == 0).sum()]


def test_episodes_of_one_step_are_kept(read):
    assert len(transitions(read(LOG.assign(episode=range(90), terminated=1)))) == 90


def test_an_open_or_truncated_episode_never_terminates(read):
    log = LOG[:5].assign(terminated=0, truncated=[0, 0, 1, 0, 0])
    assert [row[1::4] for row in sorted(transitions(read(log)), key=lambda row: row[1])] == [[2, 1], [3, 2], [3, 2]]
    done = log.rename(columns={"terminated": "done"}).assign(done=log.truncated)
    assert transitions(read(done)) == transitions(read(log))
    plan = read(with_next(log).fillna(0.5))
    assert (
        len(transitions(plan)) == 5 and not plan.episodes.log.ending.any() and plan.episodes.length.tolist() == [3, 2]
    )


def test_whole_episodes_are_set_aside(read):
    episodes = read(LOG, holdout=0.2).episodes
    assert episodes.is_held_out.sum() == 6
    assert sorted([*episodes.log.steps, *episodes.rows_of(episodes.is_held_out)[0]]) == list(range(90))
    part = episodes.part(np.arange(30) % 2 == 1)
    np.testing.assert_array_equal(part.returns(part.length > 0, 1), episodes.returns(episodes.length > 0, 1)[1::2])
    assert jax.tree.leaves(part.log)[0].shape == (45, 2)


def test_large_numbers_keep_their_small_differences(read):
    vector = read(LOG.assign(price=LOG.price + 1.7e9)).episodes.log.frames.vector
    np.testing.assert_array_equal(np.diff(vector[:, 0]), np.diff(LOG.price))


def cell(column, value):
    log = LOG.astype(object)
    log.loc[4, column] = value
    return log.to_csv(index=False)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (cell("price", ""), "line 6, column price: the cell is empty"),
        (cell("price", "NaN"), "line 6, column price: 'NaN' is not a number"),
        ("Title\n\n" + cell("price", "n/a"), "line 8, column price"),
        (cell("reward", "inf"), "line 6, column reward"),
        (cell("action", ""), "line 6, column action"),
        (cell("action", "null"), "'null' in action"),
        (cell("terminated", 2), "line 6, column terminated: '2' is not a flag"),
        (cell("price", "1,200"), "'1,200' is not a number"),
        (cell("price", "1,200").replace(",", ";").replace('"1;200"', "1,200"), "one of them may mark thousands"),
        (LOG.assign(price=LOG.price.map("${}".format)), "row 0, column price"),
        (LOG.assign(price=np.where(LOG.index == 7, np.nan, LOG.price)), "row 7, column price"),
        (LOG.assign(action=np.linspace(0, 1, 90)), "90 different values"),
        (LOG.assign(action=["Buy", "buy", "sell"] * 30), "'Buy' and 'buy'"),
        (LOG.assign(mask_0=1, mask_1=0, mask_2=1), "the mask forbids the action"),
        (LOG.assign(mask_price=1), "do not match its actions"),
        (LOG[::-1], "Sort the rows"),
        (LOG.assign(terminated=LOG.terminated * (LOG.episode < 9))[::-1], "Sort the rows"),
        (LOG.assign(day=LOG.left.map("2024-01-0{}".format), terminated=0), "day falls from row to row"),
        (LOG.drop(columns="episode").assign(step=3 - LOG.left)[::-1].assign(terminated=0), "step falls"),
        (
            LOG.sort_values("left", ascending=False, kind="stable").rename(columns={"episode": "shop"}),
            "data.episode shop",
        ),
        (LOG.sort_values("left", ascending=False, kind="stable").drop(columns="episode"), "interleaved"),
        (
            LOG.assign(price=["950", "1,200", "2,500"] * 30, reward=1).to_csv(index=False, sep="\t"),
            "decimals or for thousands",
        ),
        (
            LOG.assign(note="x").to_csv(index=False).replace(",x", ',"x', 1),
            "line 2, column note: a quote is not closed",
        ),
        (LOG.drop(columns="episode").assign(NextA=1, NextB=1), "no next_price"),
        (cell("action", "#REF!"), "'#REF!' in action"),
        (LOG.drop(columns="terminated"), "data.terminated"),
        (LOG.drop(columns="action"), "data.action"),
        (LOG.drop(columns=["price", "left"]), "no column of numbers"),
        (with_next(LOG).drop(columns=["episode", "next_left"]), "no next_left"),
        (TEXT.replace("left", "Price"), "two columns named 'price'"),
        (TEXT + "1,2\n", "a line of 2 cells under a heading of 6"),
        (TEXT.partition("\n")[2], "has no heading"),
        (TEXT.partition("\n")[0], "has no rows"),
        ("", "has no heading"),
        (TEXT.encode("utf-16"), "CSV UTF-8"),
        (3, "Give a CSV or Parquet file"),
        ({"observations": np.ones((3, 2)), "actions": [0, 1], "rewards": [0, 1]}, "differ in length"),
        (
            {"observations": np.array([[0, 1], [np.nan, 1]]), "actions": [0, 1], "rewards": [0, 1], "done": [0, 1]},
            "row 1, has",
        ),
    ],
    ids=lambda own: own if isinstance(own, str) and 0 < len(own) < 60 else "",
)
def test_what_cannot_be_read_is_named(data, message, read):
    with pytest.raises(InputError, match=message):
        read(data)


def test_columns_of_other_names_can_be_named(read):
    log = LOG.rename(columns={"episode": "who", "action": "Choice made", "reward": "profit"}).drop(columns="terminated")
    plan = read(log.to_csv(index=False), episode="who", action=["choice made"], reward="profit", terminated="last")
    assert transitions(plan) == transitions(read(TEXT))


def test_an_environment_gives_the_spaces(read):
    assert read(TEXT, Shop).spaces.actions.count == 4
    with pytest.raises(InputError, match=r"has 2 number\(s\), and .* has 3"):
        read(LOG.assign(stock=1), Shop)
    with pytest.raises(InputError, match="action is 9, and the actions are 0 to 3"):
        read(pandas.DataFrame(LOG).assign(action=9), Shop)
