import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fairrec.audit import audit
from fairrec.decision import FILES
from fairrec_core.errors import InputError
from fairrec_core.gate import Outcome

NO_DROP = {"rules": [{"metric": "recall@10", "against": "champion", "max_drop": 0.1}]}


def frame(columns, *rows):
    return pd.DataFrame(rows, columns=columns.split())


def clicks(*rows):
    return frame("user_id item_id", *rows)


def ranked(**lists):
    return frame("user_id item_id rank", *((u, i, r) for u, items in lists.items() for r, i in enumerate(items, 1)))


def value(decision, metric, segment=None, level=None, model="candidate"):
    wanted = (model, metric, segment, level)
    (row,) = [row for row in decision.metrics if (row.model, row.metric, row.segment, row.level) == wanted]
    return row.value


def everyone(items, users=200):
    return ranked(**{f"u{n}": items for n in range(users)})


def test_list_accuracy_by_hand():
    decision = audit(recommendations=ranked(u="abc"), truth=clicks(("u", "b"), ("u", "z")), k=[1, 3])
    assert value(decision, "ndcg@3") == pytest.approx((1 / math.log2(3)) / (1 + 1 / math.log2(3)))
    assert [value(decision, name) for name in ("precision@3", "recall@3", "recall@1")] == [1 / 3, 0.5, 0]
    assert (decision.verdict.outcome, decision.verdict.exit_code) == (None, 0)
    assert any("for want of pairs" in note for note in decision.notes)


@pytest.mark.parametrize("relevant", ["i0", "i7", "i19"])
def test_ties_break_blind_to_row_order_and_are_reported(relevant):
    others = [f"i{n}" for n in range(20) if f"i{n}" != relevant]
    first, last = (
        audit(
            recommendations=frame("user_id item_id score", *(("u", i, 0.5) for i in order)),
            truth=clicks(("u", relevant)),
            k=20,
        )
        for order in ([relevant, *others], [*others, relevant])
    )
    assert value(first, "ndcg@20") == value(last, "ndcg@20")
    assert value(first, "list_tie_rate") == 1


@pytest.mark.parametrize("broken", ["nan", "inf", "-inf", ""])
def test_a_score_that_is_not_finite_names_the_file_and_the_count(tmp_path, broken):
    path = tmp_path / "scores.csv"
    path.write_text(f"user_id,item_id,score\nu,a,0.5\nu,b,{broken}\nu,c,0.1\n")
    with pytest.raises(InputError, match=r"scores\.csv.*1 of (the column's )?3 values"):
        audit(recommendations=path)


def test_a_broken_score_in_a_frame_names_the_model():
    broken = ranked(u="ab").assign(score=[1, np.nan])
    with pytest.raises(InputError, match="champion's recommendations frame: 1 of 2"):
        audit(recommendations=ranked(u="ab"), champion={"recommendations": broken})


def test_a_repeat_in_a_list_is_refused_and_the_truth_is_a_set():
    twice = clicks(("u", "a"), ("u", "a"))
    with pytest.raises(InputError, match="holds item 'a' more than once"):
        audit(recommendations=ranked(u="aa"), truth=twice)
    assert value(audit(recommendations=ranked(u="a"), truth=twice), "recall@10") == 1


def test_a_user_without_a_list_scores_zero_and_is_counted():
    decision = audit(recommendations=ranked(u="a"), truth=clicks(("u", "a"), ("v", "a")))
    assert value(decision, "recall@10") == value(decision, "no_list_share") == 0.5
    assert "Users in the truth who have no list, and score 0: 1 of 2." in decision.notes


REPEATED = {
    "recommendations": ranked(u="ab"),
    "truth": clicks(*zip("uuu", "abc", strict=True)),
    "history": clicks(("u", "a")),
}


def test_a_repeated_click_is_no_positive_unless_repeats_count():
    decision = audit(**REPEATED)
    assert value(decision, "recall@10") == 1 / 2
    assert any("in the history, and so are no positives: 1." in note for note in decision.notes)
    decision = audit(**REPEATED, repeats=True)
    assert value(decision, "recall@10") == 2 / 3
    assert "Positives that are also in the history, and count all the same: 1." in decision.notes


def test_repeats_come_from_the_config_file_unless_the_argument_is_given(tmp_path):
    config = tmp_path / "rules.yaml"
    config.write_text("gate: {mode: observe}\nevaluation: {repeats: true}")
    assert value(audit(**REPEATED, gate=config), "recall@10") == 2 / 3
    assert value(audit(**REPEATED, gate=config, repeats=False), "recall@10") == 1 / 2
    config.write_text("gate: {mode: observe}\nevaluation: {repeat: true}")
    with pytest.raises(InputError, match="Did you mean 'repeats'"):
        audit(**REPEATED, gate=config)


def test_ids_that_look_like_one_number_stay_apart_up_to_the_report(tmp_path):
    (tmp_path / "lists.csv").write_text("user_id,item_id,rank\n007,007,1\n7,7,1\n7.0,7,1\n")
    (tmp_path / "truth.csv").write_text("user_id,item_id\n007,007\n7,7\n7.0,7.0\n")
    decision = audit(recommendations=tmp_path / "lists.csv", truth=tmp_path / "truth.csv")
    assert value(decision, "recall@10") == pytest.approx(2 / 3)
    decision.write(tmp_path / "out")
    html = (tmp_path / "out" / "report.html").read_text()
    assert all(f">{item}</th>" in html for item in ("007", "7", "7.0"))


def test_names_and_ids_that_read_as_sql_shell_or_paths_are_only_text(tmp_path):
    odd = ["'); DROP TABLE cells; --", "$(echo a) `echo b`", "../up", 'O\'Neil "Jr" 100%']
    lists = tmp_path / "it's $HOME; [1].csv"
    pd.DataFrame({odd[0]: odd, "item_id": odd, "rank": 1}).to_csv(lists, index=False)
    items = frame("item_id maker", *zip(odd, odd, strict=True))
    decision = audit(recommendations=lists, columns={"user_id": odd[0]}, items=items, by="item.maker", name=odd[2])
    assert [value(decision, "exposure_share@10", one) for one in odd] == [0.25] * 4
    decision.write(tmp_path / "out")
    assert set(tmp_path.rglob("*")) == {lists, tmp_path / "out", *(tmp_path / "out" / name for name in FILES)}


@pytest.mark.parametrize(
    "convert",
    [
        lambda table, _: pl.from_pandas(table),
        lambda table, _: pl.from_pandas(table).with_columns(pl.col("item_id").cast(pl.String).cast(pl.Categorical)),
        lambda table, _: pa.Table.from_batches(pa.table(table).to_batches(7)),
        lambda table, _: table.astype(float),
        lambda table, _: table.astype({"user_id": "category", "item_id": str}).sample(frac=1, random_state=0),
        lambda table, _: table.rename(columns={"item_id": "Item ID"}).set_index("user_id"),
        lambda table, folder: table.to_parquet(folder / "t.parquet") or folder / "t.parquet",
        lambda table, folder: table.to_csv(folder / "t.csv.gz", sep=";") or str(folder / "t.csv.gz"),
    ],
)
def test_every_kind_of_table_gives_the_same_metrics(tmp_path, convert):
    rng = np.random.default_rng(0)
    rows = [(user, item, rank) for user in range(30) for rank, item in enumerate(rng.permutation(12)[:5], 1)]
    lists, truth = frame("user_id item_id rank", *rows), clicks(*rng.integers(0, [30, 12], (60, 2)))
    expected, found = (
        audit(recommendations=given, truth=truth, metrics="ndcg").metrics[0]
        for given in (lists, convert(lists, tmp_path))
    )
    assert 0 < found.value < 1
    assert (found.value, found.low, found.users) == pytest.approx((expected.value, expected.low, expected.users))


def test_calibration_and_lift_come_from_history_and_categories():
    items = frame("item_id categories", ("a", "A"), ("b", "A| R"), ("c", "C"), ("d", "A|"), ("e", "A|C"))
    given = {"recommendations": ranked(u="de"), "history": clicks(("u", "a"), ("u", "b"), ("u", "c"), ("v", "d"))}
    for table in (
        items,
        pl.DataFrame({"item_id": list("abcde"), "categories": list(map(list, ["A", "AR", "C", "A", "AC"]))}),
    ):
        decision = audit(**given, items=table)
        assert value(decision, "miscalibration") == pytest.approx(0.314567, abs=1e-6)
        assert value(decision, "popularity_lift") == pytest.approx(-0.5)
        assert value(decision, "coverage") == 0.4


def test_mdg_ranks_new_items_among_themselves():
    given = {"recommendations": ranked(u="wab"), "truth": clicks(("u", "w"), ("u", "b"))}
    marked = audit(**given, items=frame("item_id cold", ("w", "no"), ("a", "yes"), ("b", "1")))
    assert value(marked, "mdg_all") == pytest.approx(1 / math.log2(3))
    assert value(marked, "cold_share@10") == pytest.approx(2 / 3)
    unmarked = audit(**given)
    assert value(unmarked, "mdg_all") == 0.75
    assert any("counts every item as new" in note for note in unmarked.notes)


def test_mdg_over_a_huge_unmarked_catalogue_is_left_out_with_a_note():
    decision = audit(recommendations=ranked(u=[1]), truth=clicks(("u", 1)), items=pa.table({"item_id": range(50_001)}))
    assert not any(row.metric.startswith("mdg") for row in decision.metrics)
    assert any("only computed on request" in note for note in decision.notes)


def test_engagement_is_cut_into_levels_that_the_champion_shares():
    rows = [("u", "m", "w", 1, 0, 5), ("u", "m", "x", 1, 0, 5), ("v", "m", "w", 1, 0, 5), ("v", "m", "x", 0, 1, 60)]
    pairs = frame("user_id clicked_item other_item clicked_score other_score engagement", *rows)
    items = frame("item_id gender", ("m", "men"), ("w", "women"), ("x", "women"))
    champion = {"pairs": pairs.drop(columns="engagement")[::-1]}
    decision = audit(pairs=pairs, items=items, by="item.gender", champion=champion)
    for model in ("candidate", "champion"):
        assert [value(decision, "inter_group_accuracy", "men", level, model) for level in (1, 2, None)] == [1, 0, 0.5]
    with pytest.raises(InputError, match="not the same as the candidate's"):
        audit(pairs=pairs, champion={"pairs": pairs.assign(other_item="w")})


def test_rmse_needs_the_same_ratings_from_both_models():
    rated = frame("user_id item_id rating prediction", ("u", "a", 4, 3), ("v", "a", 2, 5))
    decision = audit(predictions=rated, champion={"predictions": rated.assign(prediction=3)})
    assert [value(decision, "rmse", model=model) for model in ("candidate", "champion")] == [math.sqrt(5), 1]
    with pytest.raises(InputError, match="not the same"):
        audit(predictions=rated, champion={"predictions": rated.assign(rating=3)})


@pytest.mark.parametrize(
    ("own", "references", "outcome"),
    [
        ("ab", {"champion": {"recommendations": everyone("ba")}}, Outcome.PASS),
        ("b", {"champion": {"recommendations": everyone("a")}}, Outcome.FAIL),
        ("ab", {}, Outcome.INCONCLUSIVE),
        ("ab", {"baseline": {"recommendations": everyone("bc")}}, Outcome.PASS),
        (
            "ab",
            {
                "champion": {"predictions": frame("user_id item_id rating prediction", ("u0", "a", 1, 1))},
                "baseline": {"recommendations": everyone("b")},
            },
            Outcome.INCONCLUSIVE,
        ),
    ],
)
def test_max_drop(own, references, outcome):
    decision = audit(recommendations=everyone(own), truth=everyone("a"), gate=NO_DROP, metrics=[], **references)
    assert decision.verdict.outcome == outcome
    assert {row.metric for row in decision.metrics} == {"recall@10"}


def test_items_missing_from_the_catalogue_make_a_rule_inconclusive():
    gate = {"rules": [{"metric": "exposure_share@10", "by": "item.size", "min": 0}]}
    decision = audit(recommendations=everyone("abc"), items=frame("item_id size", ("a", "S")), gate=gate)
    assert decision.verdict.outcome == Outcome.INCONCLUSIVE
    assert "Items missing from the items frame, with unknown attributes: 2." in decision.notes


@pytest.mark.parametrize("null", ["", "NULL", r"\N"])
def test_a_broken_join_is_inconclusive_however_its_nulls_were_exported(tmp_path, null):
    (tmp_path / "items.csv").write_text(f"item_id,size\na,S\nb,{null}\nc,{null}\n")
    gate = {"rules": [{"metric": "exposure_share@10", "by": "item.size", "min": 0.1}]}
    decision = audit(recommendations=everyone("abc"), items=tmp_path / "items.csv", gate=gate)
    assert decision.verdict.outcome == Outcome.INCONCLUSIVE


def test_labels_that_look_alike_are_one_segment():
    items = frame("item_id maker", ("a", "Café Co"), ("b", "Cafe\u0301\u00a0Co\t"))
    decision = audit(recommendations=ranked(u="ab"), items=items, by="item.maker")
    assert value(decision, "exposure_share@10", "Café Co") == 1


def test_large_and_padded_ids_match_across_types():
    lists = frame("user_id item_id rank", (2**62, -1, 1), (2**62 + 1, 5, 1))
    for truth in (lists[:1], clicks((f" {2**62}", "-1 ")), clicks((f"\u00a0{2**62}\t", "-1\r\n"))):
        assert value(audit(recommendations=lists, truth=truth, metrics="recall"), "recall@10") == 1


def test_segments_cross_and_a_users_own_activity_column_is_kept():
    activity = {f"{group}{n}": group for group in ("daily", "weekly") for n in range(10)}
    users = frame("user_id activity", *activity.items(), ("weekly0", "weekly"))
    items = frame("item_id size", ("a", "S"), ("b", "L"))
    lists = ranked(**{user: "a" if group == "daily" else "ab" for user, group in activity.items()})
    given = {"recommendations": lists, "history": clicks(("daily0", "b"))}
    decision = audit(**given, users=users, items=items, by="user.activity,item.size")
    assert [value(decision, "exposure_share@10", f"S × {group}") for group in ("daily", "weekly")] == [1, 0.5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"recommendations": None}, "nothing to audit"),
        ({"recommendations": clicks(("u", "a"))}, "neither a `rank` nor a `score`"),
        ({"recommendations": ranked(u="a").assign(rank=0)}, "start at 1"),
        ({"recommendations": ranked(u="a").assign(rank=None)}, "missing"),
        ({"recommendations": ranked(u="a")[:0]}, "has no rows"),
        ({"recommendations": ranked(u=["a", None])}, "row 2: item_id is empty"),
        ({"recommendations": ranked(u=["a", " "])}, "row 2: item_id is empty"),
        ({"recommendations": ranked(u=[1.5])}, "holds floats"),
        ({"recommendations": [("u", "a", 1)]}, "is a list"),
        ({"truth": "memory://me:hunter2@lake/a.csv"}, "^the truth: the URL holds a password"),
        ({"truth": frame("user item_id", ("u", "a"))}, "truth frame has no column 'user_id'"),
        ({"items": frame("item_id size", ("a", "S"), ("a", "L")), "by": "item.size"}, "has size 'S' and 'L'"),
        ({"items": frame("item_id size", ("a", "S")), "by": "item.sise"}, "no column 'sise'"),
        ({"items": frame("item_id role", ("a", "S")), "by": "item.role"}, "reserved"),
        ({"by": "item.size"}, "Give `items`"),
        ({"by": "user.taste"}, "give `history`"),
        ({"k": 0}, "from 1 to 1000"),
        ({"repeats": "sometimes"}, "repeats"),
        ({"metrics": ["ndgc@10"]}, "Did you mean 'ndcg@10'"),
        ({"metrics": ["exposure"]}, "Slice it"),
        ({"gate": {"rules": []}}, "no blocking rule"),
        ({"gate": {"rules": [{"metric": "coverage", "min": 0.5}]}}, "Give `items`"),
        ({"champion": {"lists": ranked(u="a")}}, "cannot have 'lists'"),
        ({"columns": {"itemid": "sku"}}, "Did you mean 'item_id'"),
        ({"read": {"decimals": ","}}, "Did you mean 'decimal'"),
        (
            {"pairs": frame("user_id clicked_item other_item clicked_score other_score", ("u", "a", "a", 1, 1))},
            "itself",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        audit(**{"recommendations": ranked(u="a")} | arguments)


def test_heaters_published_row(research_data):
    folder = research_data("cold-start-ml1m")
    truth = pd.read_csv(folder / "cold_test.csv.gz")
    cold = np.unique(truth.item_id)
    scores = np.load(folder / "user_vectors.npy") @ np.load(folder / "item_vectors.npy")[cold].T
    best = np.argsort(-scores, axis=1)[:, :100]
    user, rank = np.indices(best.shape).reshape(2, -1)
    lists = pd.DataFrame({"user_id": user, "item_id": cold[best.ravel()], "rank": rank + 1})
    decision = audit(recommendations=lists, truth=truth, k=[15, 30])
    expected = {"ndcg@15": 0.551605, "ndcg@30": 0.533159, "mdg_all": 0.052517, "mdg_max10": 0.227178}
    expected |= {"mdg_min10": 0, "mdg_min20": 0, "mdg_zero_share": 240 / 905}
    assert {metric: value(decision, metric) for metric in expected} == pytest.approx(expected, abs=5e-7)
