"""The Markdown summary, short enough for a pull request or a chat message."""

import re

from fairrec.report.groups import all_before_and_after
from fairrec.report.record import Record
from fairrec.report.shown import Shown
from fairrec.report.wording import RuleText, headline, role_name, rule_texts
from fairrec_core.gate.explain import number, printable


def escape(text: object) -> str:
    r"""Markdown shows the result as it was typed. An underscore inside a word starts nothing, so it stays.

    >>> print(escape("<b>max_gap</b> | [x](y) @all ndcg@10"))
    &lt;b&gt;max_gap&lt;/b&gt; \| \[x\](y) @&#8203;all ndcg@10
    """
    safe = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    safe = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", safe)
    return re.sub(r"(?<!\w)@", "@&#8203;", safe)  # or a segment's name could notify a whole team


def _rule(text: RuleText) -> str:
    item = f"- **{text.status}.** {escape(text.title)} {escape(text.sentence)}"
    if text.next_step:
        item += f" **Next step:** {escape(text.next_step)}"
    if text.to_paste:  # an indented block has no fence that its text could close
        item += "\n\n" + "".join(f"      {printable(line)}\n" for line in text.to_paste.split("\n"))
    return item


def render_summary(record: Record) -> str:
    """The text of summary.md."""
    top = headline(record.verdict, record.subject)
    shown = Shown(record.metrics)
    subject = escape(record.name) + (f", {record.day}" if record.day else "")
    blocks = [f"## {top.title}: {subject}", top.sentence]
    blocks.append("\n".join(map(_rule, rule_texts(record.gate.rules, record.verdict))))
    levelled = [one.sentence for one in all_before_and_after(record) if one.levels_down]
    blocked = [
        f"The attempt of {one['day']} before it was blocked. {' '.join(one['reasons'])}"
        for one in record.blocked_attempts[:1]
    ]
    blocks += [f"> {escape(one)}" for one in (*levelled, *record.verdict.warnings, *record.disclosures, *blocked)]
    if metrics := shown.headline_metrics([rule.metric for rule in record.gate.rules]):
        heads = [escape(role_name(model, record.subject)) for model in shown.models]
        table = [["Metric", *heads], ["---", *["---:"] * len(shown.models)]]
        for metric in metrics:
            rows = [shown.overall(metric, model) for model in shown.models]
            table.append([escape(metric), *(number(row.value) if row else "–" for row in rows)])
        blocks.append("\n".join(f"| {' | '.join(cells)} |" for cells in table))
    identity = {"run": record.run_id, **record.models, "rules": record.gate.digest}
    blocks.append(" · ".join(f"{label} {escape(value)}" for label, value in identity.items() if value))
    return "\n\n".join(filter(None, blocks)) + "\n"
