"""The HTML report."""

from html import escape
from typing import TYPE_CHECKING

from fairrec.report.summary import render_summary

if TYPE_CHECKING:
    from fairrec.decisions import Decision


def render_html(decision: "Decision") -> str:
    return f'<!doctype html><meta charset="utf-8"><pre>{escape(render_summary(decision))}</pre>'
