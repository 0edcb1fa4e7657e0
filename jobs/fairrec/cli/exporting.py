"""The command that hands the champion to a serving system."""

import json
from typing import Annotated

import typer

import fairrec
from fairrec.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile


def export(
    out: Annotated[str, typer.Option("--out", metavar="DIR", help="A new or empty folder, or an earlier export.")],
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Write the champion's vectors, id maps and policy, for a vector index such as faiss."""
    manifest = fairrec.export(fairrec.load_config(config), out)
    if as_json:
        print(json.dumps(manifest, indent=1))
        return
    exported = f"Exported the champion {manifest['model_id']} to {out}"
    if manifest["artifact"]:
        print(f"{exported}: its policy, to be applied to the scores of {manifest['artifact']['uri']}.")
    else:
        size = f"{manifest['items']:,} items of {manifest['dimensions']:,} dimensions"
        print(f"{exported}: {size}, to be ranked by inner product.")
        print("Its folder `personal` holds the users' vectors and histories. After a `forget`, export again.")
    if manifest["policy"].startswith("personal/"):
        print(f"The judged lists need the policy {manifest['policy']}, which holds each user's mix of tastes.")
