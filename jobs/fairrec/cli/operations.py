"""The commands that look after a champion."""

import json
import sys
from typing import Annotated

import typer

from fairrec.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile


def status(config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Show the champion and the latest verdict, and exit with that verdict's code."""
    from fairrec.cli.output import show
    from fairrec.config import load_config
    from fairrec.operations.status import latest_decision
    from fairrec.warehouse import Warehouse
    from fairrec.warehouse.ledger import Ledger
    from fairrec.warehouse.models import StoredModel

    settings = load_config(config)
    warehouse, out = Warehouse(settings.warehouse), sys.stderr if as_json else sys.stdout
    entry, decision = Ledger(warehouse, settings.name).champion(), latest_decision(warehouse, settings.name)
    if entry and entry.model_id:
        StoredModel(warehouse, entry.model_id).verify()
    if decision:
        show(decision, as_json=as_json)
    elif as_json:
        print(json.dumps({"verdict": None, "rules": [], "metrics": []}))
    else:
        print(f"No night of {settings.name} has reached a verdict yet.")
    if entry and entry.model_id:
        print(f"Champion: {entry.model_id}, by {entry.action} at {entry.at:%Y-%m-%d %H:%M} UTC.", file=out)
    else:
        print(f"{settings.name} has no champion.", file=out)
    raise typer.Exit(decision.verdict.exit_code if decision else 0)


def recommend(
    user: Annotated[str, typer.Argument(metavar="USER", help="A user id.")],
    config: ConfigFile = DEFAULT_CONFIG,
    k: Annotated[int, typer.Option("--k", min=1, help="The length of the list.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Print the champion's list for a user."""
    from fairrec.config import load_config
    from fairrec.report.wording import printable
    from fairrec.serving import load_champion

    settings = load_config(config)
    champion = load_champion(settings.warehouse, settings.name)
    if not champion.knows(user):
        print(f"The champion does not know the user {user!r}, so this is its default list.", file=sys.stderr)
    rows = [
        {"rank": n, "item_id": item, "score": score} for n, (item, score) in enumerate(champion.recommend(user, k), 1)
    ]
    lines = (f"{row['rank']:>3}  {printable(str(row['item_id']))}  {row['score']:.4f}" for row in rows)
    print(json.dumps(rows, indent=1) if as_json else "\n".join(lines))


COMMANDS = (status, recommend)
