"""The commands that need only files: `audit` and `verify`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from fairrec.cli.options import AsJson
from fairrec.io.store_errors import accessing
from fairrec_core.errors import InputError

MODEL = "The model's output"
DATA = "The data"
REFERENCES = "Reference models, for max_drop"
READING = "Reading the files"
CONFIG_HELP = "A file with `gate:`. Its `evaluation:` and `pairs:` give the flags' defaults."


def _file(panel: str, help: str) -> Any:
    return typer.Option(metavar="FILE", help=help, rich_help_panel=panel)


def _many(metavar: str, help: str, *names: str, panel: str | None = None) -> Any:
    return typer.Option(*names, metavar=metavar, help=f"{help} It repeats.", rich_help_panel=panel)


def _setting(help: str) -> Any:
    return _many("NAME=VALUE", help, panel=READING)


Champion = Annotated[str | None, _file(REFERENCES, "The same for the model in use.")]
Baseline = Annotated[str | None, _file(REFERENCES, "The same for a most-popular model.")]


def audit(
    recommendations: Annotated[str | None, _file(MODEL, "user_id, item_id, and rank or score.")] = None,
    pairs: Annotated[
        str | None, _file(MODEL, "user_id, clicked_item, other_item, clicked_score, other_score; optional engagement.")
    ] = None,
    predictions: Annotated[str | None, _file(MODEL, "user_id, item_id, rating, prediction.")] = None,
    truth: Annotated[str | None, _file(DATA, "user_id, item_id: the held-out positives.")] = None,
    history: Annotated[str | None, _file(DATA, "user_id, item_id: what the model was trained on.")] = None,
    items: Annotated[str | None, _file(DATA, "item_id and attributes; optional categories (a|b) and cold.")] = None,
    users: Annotated[str | None, _file(DATA, "user_id and attributes.")] = None,
    champion_recommendations: Champion = None,
    champion_pairs: Champion = None,
    champion_predictions: Champion = None,
    baseline_recommendations: Baseline = None,
    baseline_pairs: Baseline = None,
    baseline_predictions: Baseline = None,
    config: Annotated[str | None, typer.Option("--config", "-c", metavar="FILE", help=CONFIG_HELP)] = None,
    by: Annotated[list[str] | None, _many("ATTRIBUTE", "Such as item.gender; a comma crosses two.")] = None,
    k: Annotated[list[int] | None, _many("K", "A cut-off, by default the config's or 10.", "--k")] = None,
    metric: Annotated[list[str] | None, _many("NAME", "Compute only this, and what the rules need.")] = None,
    mdg_k: Annotated[int | None, typer.Option(help="The last rank that counts for MDG, by default 100.")] = None,
    engagement_levels: Annotated[
        int | None, typer.Option(help="How many quantiles the pairs' engagement is cut into, by default 4.")
    ] = None,
    observational: Annotated[bool, typer.Option("--observational", help="The pairs were not randomized.")] = False,
    column: Annotated[
        list[str] | None, _setting("Your name for a column, as in item_id=sku or truth.item_id=sku.")
    ] = None,
    read: Annotated[list[str] | None, _setting("Such as decimal=, or 'truth.where={event: click}'.")] = None,
    name: Annotated[str, typer.Option(help="What the report calls the model.")] = "audit",
    out: Annotated[str | None, typer.Option(metavar="FOLDER", help="Keep the report and the decision here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure any model from its output files, and judge it by your rules. It needs no Spark or Java."""
    from upath import UPath

    from fairrec.audit import audit as run_audit
    from fairrec.cli.output import show
    from fairrec.decision import REPORT

    if out:
        _require_usable(out)
    with _naming_flags():
        decision = run_audit(
            recommendations=recommendations,
            pairs=pairs,
            predictions=predictions,
            truth=truth,
            history=history,
            items=items,
            users=users,
            champion=_output(champion_pairs, champion_recommendations, champion_predictions),
            baseline=_output(baseline_pairs, baseline_recommendations, baseline_predictions),
            by=by or (),
            k=k or None,
            gate=config,
            metrics=metric or None,
            mdg_k=mdg_k,
            engagement_levels=engagement_levels,
            observational=observational,
            columns={key: _column_value(text) for key, text in _settings("--column", column).items()},
            read={key: _read_value(key, text) for key, text in _settings("--read", read).items()},
            name=name,
        )
    if out:
        with _writing_to(out):
            decision.write(out)
    show(decision, as_json=as_json)
    if out or not as_json:
        print(f"Report: {UPath(out) / REPORT}" if out else "For the HTML report, add --out FOLDER.", file=sys.stderr)
    raise typer.Exit(decision.verdict.exit_code)


def verify(folder: Annotated[str, typer.Argument(help="A decision's folder.")], as_json: AsJson = False) -> None:
    """Check a decision's files and, under the same estimator, its verdict. The exit code is the verdict's."""
    from fairrec.cli.output import show
    from fairrec.decision import Decision

    decision = Decision.verify(folder)
    show(decision, as_json=as_json)
    print(f"Verified. {decision.verification}", file=sys.stderr)
    raise typer.Exit(decision.verdict.exit_code)


def _output(pairs: str | None, recommendations: str | None, predictions: str | None) -> dict[str, str | None]:
    return {"pairs": pairs, "recommendations": recommendations, "predictions": predictions}


def _require_usable(out: str) -> None:
    """Before the work, which can take a while."""
    from upath import UPath

    from fairrec.io.files import exists, has_bucket, is_on_s3, reaching
    from fairrec.warehouse.manifest import MANIFEST

    folder = UPath(out)
    with _writing_to(out), reaching(out):
        if is_on_s3(folder) and not has_bucket(folder):
            raise InputError(f"there is no bucket {folder.drive!r} for {out}. Create it, or give --out another folder.")
        if exists(folder / MANIFEST):
            raise InputError(f"{out} holds {MANIFEST}, and nothing is ever overwritten. Give --out a new folder.")


@contextmanager
def _writing_to(out: str) -> Iterator[None]:
    """Only a place that can never be written is bad input. A full disk or a store's error is worth a retry."""
    try:
        with accessing(out):
            yield
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error}. Give --out another folder.") from error


@contextmanager
def _naming_flags() -> Iterator[None]:
    """The readers' remedies name the settings of a config, which are flags here."""
    try:
        yield
    except InputError as error:
        flags = {
            "`columns`": "Here, `columns` is --column NAME=YOUR_NAME.",
            "set `": "Give a reader's setting as --read NAME=VALUE.",
        }
        raise InputError(" ".join([str(error), *(flags[text] for text in flags if text in str(error))])) from error


def _settings(flag: str, entries: list[str] | None) -> dict[str, str]:
    settings: dict[str, str] = {}
    for entry in entries or ():
        name, equals, value = entry.partition("=")
        if not equals:
            raise InputError(f"{flag} {entry} has no value. Write {flag} NAME=VALUE.")
        if settings.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name} two values. Keep one, or name each one's file, as in truth.{name}.")
    return settings


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.removeprefix("[").removesuffix("]").split(",")]


def _column_value(text: str) -> Any:
    return _names(text) if text.startswith("[") and "," in text else text


def _read_value(key: str, text: str) -> Any:
    from fairrec.config.loading import parse_yaml

    name = key.rpartition(".")[2]
    if name in ("header", "real_ids"):
        return _names(text)
    return parse_yaml(text.encode(), f"--read {key}") if name in ("where", "clicked_when") else text
