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
    """Write the champion's vectors and id maps for a vector index such as faiss."""
    manifest = fairrec.export(fairrec.load_config(config), out)
    if as_json:
        print(json.dumps(manifest, indent=1))
        return
    size = f"{manifest['items']:,} items of {manifest['dimensions']:,} dimensions"
    print(f"Exported the champion {manifest['model_id']} to {out}: {size}, to be ranked by inner product.")
    print("Its folder `personal` holds the users' vectors and histories. After a `forget`, export again.")
