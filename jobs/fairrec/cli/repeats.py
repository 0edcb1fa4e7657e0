"""A flag that is given twice counts twice or is refused. The parser alone would keep the last, in silence."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

from fairrec_core.errors import InputError


class StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for parameter, times in Counter(given).items():
            if times > 1 and not (parameter.multiple or getattr(parameter, "is_flag", False)):
                raise InputError(
                    f"{'/'.join(parameter.opts)} is given {times} times, and takes one value. Give it once: put all "
                    "rules in one config, and the parts of a table in one folder."
                )
        return super().parse_args(ctx, args)
