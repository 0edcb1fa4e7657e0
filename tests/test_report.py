import csv
import html
import re
import shutil
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from upath import UPath

from fairrec.audit import audit
from fairrec.report.comparison import write_comparison
from fairrec.report.page import render_html
from fairrec.report.shown import Shown
from fairrec.report.strips import rule_strips
from fairrec.report.wording import rule_texts
from fairrec_core.gate.explain import number
from fairrec_core.tuning.search import Trial
from tests.decision_support import audit_plans

SCRIPT, FORMULA = "<script>document.title='run'</script><img src=x>", "=1+1"
USERS, ITEMS, FEW = 300, 40, 4
RULES = [
    {"metric": "ndcg@10", "against": "champion", "max_drop": 0.2},
    {"metric": "inter_group_accuracy", "by": "item.maker", "max_gap": 0.05},
    {"metric": "miscalibration", "by": "user.plan", "max_gap": 0.3, "severity": "warn", "min_share": 0},
]
SECTIONS = "verdict rules models trend engagement new-items calibration trials segments joins notes quality lineage"


@pytest.fixture(scope="module")
def tables():
    """Every section has content. One maker's items are ranked too low, and the first four users share a plan."""
    rng = np.random.default_rng(0)
    names = np.array([SCRIPT, FORMULA, *(f"item {n}" for n in range(2, ITEMS))])

    def lists(length, among=ITEMS):
        chosen = rng.random((USERS, among)).argsort()[:, :length]
        user, rank = np.indices(chosen.shape).reshape(2, -1)
        return pd.DataFrame({"user_id": user, "item_id": names[::-1][chosen.ravel()], "rank": rank + 1})

    clicked = rng.integers(ITEMS, size=6000)
    other = (clicked + rng.integers(1, ITEMS, size=6000)) % ITEMS
    pairs = pd.DataFrame(
        {"user_id": np.arange(6000) % USERS, "clicked_item": names[clicked], "other_item": names[other]}
    )
    pairs = pairs.assign(clicked_score=rng.normal(clicked % 2), other_score=0, engagement=rng.random(6000))
    items = {
        "item_id": names,
        "maker": [SCRIPT, FORMULA] * 20,
        "categories": list("abcd") * 10,
        "cold": np.arange(40) < 9,
    }
    plans = ["few"] * FEW + [SCRIPT, FORMULA, "$5 to $10", "無料"] * 74
    return {
        "recommendations": lists(10, among=ITEMS - 2),
        "champion": {"recommendations": lists(10)},
        "truth": lists(4),
        "history": lists(6),
        "pairs": pairs,
        "items": pd.DataFrame(items),
        "users": pd.DataFrame({"user_id": range(USERS), "plan": plans}),
    }


@pytest.fixture(scope="module")
def decision(tables):
    metrics = ["pairwise_accuracy", "mdg_min10", "cold_share", "miscalibration", "popularity_lift"]
    decision = audit(**tables, gate={"rules": RULES}, metrics=metrics)
    label = decision.gate.rules[1].label
    earlier = {"rule": label, "outcome": "pass", "value": 0.01, "low": 0.0, "high": 0.03, "bound": 0.05}
    blank = earlier | dict.fromkeys(("value", "low", "high", "bound")) | {"outcome": "inconclusive"}
    return replace(
        decision,
        name=SCRIPT,
        day=date(2025, 3, 3),
        trend=[earlier | {"day": date(2025, 3, 1)}, blank | {"day": date(2025, 3, 2)}],
        remedies=["pairwise"],
        trials=[Trial(n, (n / 10,), "ndcg@10", 1 - n / 10, {label: 0.3 / n}, n == 3, n == 3) for n in (1, 2, 3)],
        quality=[{"check": "not null", "column": SCRIPT, "success": False, "observed": "3% null"}],
        disclosures=["An item's group is used when serving."],
    )


@pytest.fixture(scope="module")
def folder(decision, tmp_path_factory):
    folder = UPath(tmp_path_factory.mktemp("report"))
    decision.write(folder)
    write_comparison(folder, {SCRIPT: decision, "repaired": decision})
    return folder


def read(path):
    return path.read_text(encoding="utf-8-sig")


def test_the_verdict_and_its_reasons_come_first_and_every_section_follows(decision, folder):
    page = read(folder / "report.html")
    assert re.findall(r'<(?:header|section) id="([\w-]+)"', page) == SECTIONS.split()
    top = html.unescape(page[: page.index("</header>")])
    assert all(text in top for text in ("<h1>Fail</h1>", *decision.verdict.reasons, *decision.disclosures))
    share = next(row.value for row in decision.metrics if row.metric == "cold_share@10")
    assert f"<b>{share:.1%}</b>" in page
    assert all(text in page for text in ("Passed on 1 of 3 nights", ">chosen<", "Across 3 segments the correlation"))


@pytest.mark.parametrize("name", ["report.html", "comparison.html", "summary.md"])
def test_names_stay_text(folder, name):
    text = read(folder / name)
    assert "<script" not in text and "<img" not in text
    assert SCRIPT in html.unescape(text)


def test_the_report_imports_nothing_of_the_decisions_even_for_typing():
    import grimp  # import-linter's graph, here with the imports under TYPE_CHECKING

    imports = grimp.build_graph("fairrec", cache_dir=None)
    assert not imports.chain_exists("fairrec.report", "fairrec.decision", as_packages=True)


def test_a_formula_stays_text_in_the_csv(folder):
    rows = list(csv.DictReader(read(folder / "metrics.csv").splitlines()))
    assert "'=1+1" in {row["segment"] for row in rows}
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


def test_a_small_user_segment_and_one_more_are_withheld(decision, folder):
    rows = csv.DictReader(read(folder / "metrics.csv").splitlines())
    segments = {row["segment"] for row in rows if row["attribute"] == "user.plan"}
    assert len(segments) == 3 and "few" not in segments
    assert ">few<" not in read(folder / "report.html")


def test_a_quality_check_that_only_warns_is_shown_so():
    warning = {"check": "expect_x", "column": None, "success": False, "observed": "3 unexpected", "blocking": False}
    page = render_html(replace(audit_plans(), quality=[warning]))
    assert ">Warning</span>" in page and "0 of 1 checks" in page


@pytest.mark.parametrize(
    "rule",
    [
        {"metric": "inter_group_accuracy", "by": "item.maker", "min_ratio": 0.8, "per_level": True},
        {"metric": "inter_group_accuracy", "by": "item.maker", "min": 0.1, "max": 0.9, "evidence": "point"},
        {"metric": "epsilon", "max": 3},
    ],
)
def test_other_rule_forms_are_drawn_or_explained(tables, rule):
    judged = audit(**tables, gate={"rules": [rule], "mode": "observe"}, metrics=[])
    page, (result,) = html.unescape(render_html(judged)), judged.verdict.results
    assert result.reason in page and "only observes" in page
    assert ('class="bound"' in page) == bool(result.checks)


def test_a_rules_figure_leaves_out_the_segments_that_it_does_not_cover(tables):
    rule = {
        "metric": "miscalibration",
        "by": "user.plan",
        "max_gap": 0.3,
        "min_share": 0.9,
        "segments": [FORMULA, "無料"],
    }
    judged = audit(**tables, gate={"rules": [rule]}, metrics=[])
    (text,) = rule_texts(judged.gate.rules, judged.verdict)
    gaps, values = rule_strips(text, Shown(judged.metrics))
    assert (len(gaps.rows), {label for label, _ in values.rows}) == (1, {FORMULA, "無料"})


def test_the_comparison_has_each_recipes_figures(decision, folder):
    page = read(folder / "comparison.html")
    assert "0 of 2 would pass" in page and "<figure" in page
    assert page.count(f"{number(decision.verdict.results[1].decisive.value)}<small>") == 2


@pytest.mark.system
@pytest.mark.parametrize("name", ["report.html", "comparison.html"])
@pytest.mark.parametrize("width", [360, 1280])
def test_in_chromium_it_is_offline_inert_and_fits_the_screen(folder, name, width):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        page, requests, messages = browser.new_page(viewport={"width": width, "height": 700}, offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto((folder / name).as_uri())
        page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")

        assert (requests, messages) == ([page.url], [])
        assert page.locator("script, img").count() == 0 and SCRIPT in page.inner_text("body")
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator("h1").bounding_box()["y"] < 200
        boxes = [figure.bounding_box() for figure in page.locator("figure > svg").all()]
        assert boxes and all(box["width"] > 280 and box["height"] > 180 for box in boxes)
        if name == "report.html":
            assert FORMULA in page.inner_text("#new-items") and SCRIPT in page.inner_text("#new-items")
            failed = page.locator("#rule-1 .strips").first
            assert failed.locator(".range").bounding_box()["x"] > failed.locator(".bound").bounding_box()["x"]
        browser.close()
