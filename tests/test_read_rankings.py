from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesirl.data.read_rankings import read_rankings
from bayesirl.data.rollouts import episodes_from_arrays
from bayesirl.errors import InputError

IDS = [*"abcde", "7", "007", "NA", "first"]
EPISODES = episodes_from_arrays(np.zeros((len(IDS), 4)), ids=IDS)
PAIRS, LISTS = "first,second,winner\n", "group,episode,rank\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "ranks.csv").write_bytes(text.encode())
        return read_rankings(tmp_path / "ranks.csv", EPISODES, **options)

    return read


def spell(rankings):
    """Each ranking as text such as "a>b=c"."""
    ids, spelled = np.array(rankings.episodes.ids)[rankings.episode], []
    for start, stop in pairwise(rankings.first_item):
        names, rank = ids[start:stop], rankings.rank[start:stop]
        spelled.append(">".join("=".join(sorted(names[rank == r])) for r in np.unique(rank)))
    return spelled


def test_pairs(read):
    rankings = read(PAIRS + "a,b,first\n7,007,SECOND\n\nb,c, Tie\na,NA,NA\nc,d,c\nfirst,a,first\n")
    assert spell(rankings) == ["a>b", "007>7", "b=c", "NA>a", "c>d", "first>a"]
    assert rankings.ids == ["2", "3", "5", "6", "7", "8"]
    assert rankings.raters is None
    assert rankings.rank.dtype.kind == "i"


def test_all_ties(read):
    assert spell(read(PAIRS + "a,b,tie\nb,c,tie\n")) == ["a=b", "b=c"]


def test_a_spreadsheet_with_raters(read):
    text = "\ufeffVotes\r\nRater; First ;SECOND;Winner\r\n007;a;b;0,5\r\n<b>x</b>;a;b;1\r\n"
    rankings = read(text, label_one="second")
    assert (spell(rankings), rankings.raters) == (["a=b", "b>a"], ["007", "<b>x</b>"])


@pytest.mark.parametrize("labels", [[1, 0], [1.0, 0.0], [True, False], ["1", "0"]])
def test_numeric_labels_need_their_convention(labels):
    frame = pd.DataFrame({"first": "a", "second": 7, "winner": labels})
    assert spell(read_rankings(frame, EPISODES, label_one="first")) == ["a>7", "7>a"]
    assert spell(read_rankings(frame, EPISODES, label_one="second")) == ["7>a", "a>7"]
    with pytest.raises(InputError, match=r"row 0: .*which side 1 means.*--label-one"):
        read_rankings(frame, EPISODES)


def test_joined_frames_get_distinct_ids():
    frame = pd.DataFrame({"first": ["a"], "second": "b", "winner": "first"})
    assert read_rankings(pd.concat([frame, frame]), EPISODES).ids == ["0", "1"]


@given(st.lists(st.tuples(st.permutations("abcde"), st.integers(0, 2)), min_size=1, max_size=6))
def test_swapping_sides_and_label_changes_nothing(draws):
    words = ["first", "tie", "second"]
    straight = [(ids[0], ids[1], words[label]) for ids, label in draws]
    swapped = [(ids[1], ids[0], words[2 - label]) for ids, label in draws]
    one, other = (
        spell(read_rankings(pd.DataFrame(rows, columns=["first", "second", "winner"]), EPISODES))
        for rows in (straight, swapped)
    )
    assert one == other


LIST_ROWS = [
    (group, episode, rank)
    for group, episodes, ranks in [
        ("7", "ab", [10, 9]),
        ("007", "abc", [1.5, 1.5, 3]),
        ("x", "edcba", [1, 2, 2, 4, 5]),
    ]
    for episode, rank in zip(episodes, ranks, strict=True)
]


@given(st.permutations(LIST_ROWS))
def test_lists_of_any_size_stay_separate_in_any_order_of_rows(rows):
    rankings = read_rankings(pd.DataFrame(rows, columns=["group", "episode", "rank"]), EPISODES)
    expected = {"7": "b>a", "007": "a=b>c", "x": "e>c=d>b>a"}
    assert dict(zip(rankings.ids, spell(rankings), strict=True)) == expected
    assert rankings.ids == list(dict.fromkeys(row[0] for row in rows))


def test_each_rater_of_a_group_has_a_list(read):
    rows = "g,a,1,jo\ng,a,2,al\nh,c,1,jo\ng,b,1,al\ng,b,2,jo\nh,d,2,jo\n"
    rankings = read("group,episode,rank,rater\n" + rows)
    assert (rankings.ids, rankings.raters) == (["g/jo", "g/al", "h"], ["jo", "al", "jo"])
    assert spell(rankings) == ["a>b", "b>a", "c>d"]


def test_scores_rank_only_the_scored(read):
    rankings = read("episode,score\ne,10\nb,9\nc,\n007,9\nd,-1\n")
    assert sorted(spell(rankings)) == ["007=b", "007>d", "b>d", "e>007", "e>b", "e>d"]
    assert rankings.episodes is EPISODES


def test_scores_are_compared_within_one_group_and_rater(read):
    rows = "a,1,g,jo\nb,2,g,jo\na,9,g,al\nb,8,g,al\nc,5,h,jo\na,4,h,jo\nd,,h,jo\ne,0,h,al\n"
    rankings = read("episode,score,group_id,rater_id\n" + rows)
    found = sorted(zip(spell(rankings), rankings.raters, strict=True))
    assert found == [("a>b", "al"), ("b>a", "jo"), ("c>a", "jo")]


@pytest.mark.parametrize(
    "text",
    [
        "left,right,winner\nc,d,left\nc,e,Right\nd,e,draw\n",
        "right,left,choice\nd,c,left\ne,c,right\ne,d,equal\n",
        "Model A,Model B,winner\nc,d,model_a\nc,e,Model B\nd,e,tie (bothbad)\n",
        "response_a,response_b,model_a,model_b,winner\nx,y,c,d,A\nx,y,c,e,B\nx,y,d,e,both_bad\n",
        "model_a,model_b,winner_model_a,winner_model_b,winner_tie\nc,d,1,0,0\nc,e,0,1,0\nd,e,0,0,1",
        "left_id,right_id,preference\nc,d,left\nc,e,e\nd,e,tie\n",
        "episode1,episode2,winner\nc,d,episode1\nc,e,second\nd,e,tie\n",
        "winner,loser,tie\nc,d,\ne,c,0\nd,e,true\n",
        "Votes\nrejected_id,chosen_id,draw\nd,c,0\nc,e,0\nd,e,1\n",
    ],
)
def test_pairs_as_other_tools_write_them(read, text):
    assert spell(read(text)) == ["c>d", "e>c", "d=e"]


@pytest.mark.parametrize("column", ["rater_id", "RaterID", "annotator", "judge", "WorkerId"])
def test_raters_go_by_many_names_and_other_columns_are_named(read, caplog, column):
    assert read(f"first,second,winner,{column},weight\na,b,tie,jo,2\n").raters == ["jo"]
    assert read(f"group,episode,rank,{column},user\ng,a,1,jo,x\ng,b,2,jo,y\n").raters == ["jo"]
    assert "ignoring the column(s) 'weight'" in caplog.text
    assert "ignoring the column(s) 'user'" in caplog.text


def test_ids_that_look_alike_match():
    episodes = episodes_from_arrays(np.zeros((2, 1)), ids=["caf\xe9", "a b"])
    frame = pd.DataFrame({"first": ["cafe\u0301"], "second": "a b", "winner": "a\xa0b"})
    assert spell(read_rankings(frame, episodes)) == ["a b>caf\xe9"]


def lists_of(*lists):
    rows = [
        (i, *item) for i, ranks in enumerate(lists) for item in zip("abcd", ranks, strict=False)
    ]
    return read_rankings(pd.DataFrame(rows, columns=["group", "episode", "rank"]), EPISODES)


@pytest.mark.parametrize(
    "lists",
    [
        [[1, 2, 3, 0]],
        [[1, 2, 3, 0]] * 9,
        [[2, 0, 1]],
        [[0, 1, 2]] * 9 + [[1, 2, 3]],
        [[0, 0, 1, 2]] * 9,
        [[-1, 1, 2]] * 9,
        [[0, 1, -99]],
    ],
)
def test_a_rank_that_may_mean_unranked_is_refused(lists):
    with pytest.raises(InputError, match=r"row \d: rank '(0|-1|-99)' could mean best or unranked"):
        lists_of(*lists)


@pytest.mark.parametrize(
    ("lists", "first"),
    [
        ([[0, 2, 1]], "a>c>b"),
        ([[0, 0, 2]], "a=b>c"),
        ([[2, 0, 1], [1, 2, 0]] * 3, "b>c>a"),
        ([[-3, 0, -7]], "c>a>b"),
    ],
)
def test_ranks_may_plainly_count_from_zero_or_be_negated_scores(lists, first):
    assert spell(lists_of(*lists))[0] == first


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PAIRS + "a,b,tie\na,07,tie\n", "row 3: second '07' is not a known episode"),
        (PAIRS + "a,a,tie\n", "row 2: first 'a' is compared with itself"),
        (PAIRS + "a,b,\n", "row 2: winner must be first"),
        (PAIRS + "a,b,c\n", "row 2: winner 'c' must be first"),
        (PAIRS + "a,7,7\n", "row 2: winner '7' could be a side or an episode"),
        (PAIRS + "a,first,first\n", "row 2: winner 'first' is also an episode's id"),
        ("first,second,winner,rater\na,b,tie,jo\na,b,tie,\n", "row 3: rater is blank"),
        ("first,second\na,b\n", "no column named 'winner'"),
        (LISTS + "g,a,1\ng,z,2\n", "row 3: episode 'z' is not a known episode"),
        (LISTS + "g,a,1\ng,b,2\ng,a,3\n", "row 4: episode 'a' occurs twice"),
        (LISTS + "g,a,1\nh,a,1\ng,b,2\n", "row 3: group 'h' has only one episode"),
        (LISTS + "g,a,1\ng,b,DNF\n", "row 3: rank 'DNF' is not"),
        ("group,episode,rank,rater\ng,a,1,jo\ng,b,2,\n", "row 3: rater is blank"),
        ("episode,rank\na,1\nb,2\n", "no column named 'group'"),
        ("episode,score\na,1\nz,2\n", "row 3: episode 'z' is not a known episode"),
        ("episode,score\na,1\na,2\n", "row 3: episode 'a' is scored twice"),
        ("episode,score,rater\na,1,jo\na,1,al\na,2,jo\n", "row 4: .* twice within one rater"),
        ("episode,score\na,1\nb,1\nc,\n", "no two scores differ"),
        ("episode,score,rater\na,1,jo\nb,2,al\n", "no two scores differ within one rater"),
        ("x,y,winner\na,b,x\n", "pairs need the columns"),
        ("left,right,winner\na,b,up\n", "row 2: winner 'up' must be left, right, tie"),
        ("left,right,label\na,b,1\n", "row 2: label '1' is ambiguous"),
        ("item_1,item_2,winner\na,b,2\n", "row 2: winner '2' could be a side"),
        ("a,b,winner\nb,a,a\n", "row 2: winner 'a' is also an episode's id"),
        ("x_a,x_b,y_a,y_b,winner\na,b,c,d,tie\n", "could be in x_a,x_b or y_a,y_b"),
        ("a,b,winner_a,winner_b\nc,d,1,0\nc,d,1,1\n", "row 3: exactly one of"),
    ],
)
def test_faults_are_placed(read, text, message):
    with pytest.raises(InputError, match=f"ranks.csv.*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "side", "message"),
    [
        (PAIRS + "a,b,1\na,b,first\n", "first", "row 3: winner 'first' is not a number"),
        (PAIRS + "a,b,2\n", "first", "row 2: winner '2' must be 0, 1, or 0.5"),
        (LISTS + "g,a,1\ng,b,2\n", "first", "applies only to a table of pairs"),
        (PAIRS + "a,b,1\n", "left", "cannot be 'left'"),
    ],
)
def test_label_one_is_never_ignored(read, text, side, message):
    with pytest.raises(InputError, match=message):
        read(text, label_one=side)


def test_rankings_are_matched_to_other_episodes_by_id(read):
    rankings = read(PAIRS + "a,b,first\nb,d,second\n")
    assert read_rankings(rankings, EPISODES) is rankings
    others = EPISODES.take([3, 1, 0])
    matched = read_rankings(rankings, others)
    assert matched.episodes is others
    assert spell(matched) == ["a>b", "d>b"]
    with pytest.raises(InputError, match="ranking '3': episode 'd' is not a known episode"):
        read_rankings(rankings, EPISODES.take([0, 1]))
    shorter = episodes_from_arrays(np.zeros((len(IDS), 2)), ids=IDS)
    with pytest.raises(InputError, match="ends before its snippet"):
        read_rankings(rankings.snippets(2, length=3), shorter)
