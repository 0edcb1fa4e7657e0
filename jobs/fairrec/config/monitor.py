"""The sections that say how the served traffic is watched, and how an A/B test is read from it."""

import re
from datetime import date
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, ValidationError, field_validator, model_validator

from fairrec_core.evaluation.traffic import needs_log, reads_log
from fairrec_core.evidence import CONTROL
from fairrec_core.gate import Rule
from fairrec_core.settings import Settings

ANY_OWNER = "default"  # is told of the rules whose owner has no address
EMAIL = re.compile(r"[^\s@,;:<>/]+@[A-Za-z0-9.-]+", re.ASCII)
VARIABLE = re.compile(r"\$([A-Za-z_]\w*)", re.ASCII)


def fits_a_log(rule: Rule) -> bool:
    """Whether logged impressions can judge it. They hold no lists of a champion or a baseline."""
    return reads_log(rule.metric) and rule.against in (None, CONTROL)


def is_for_logs_only(rule: Rule) -> bool:
    """No candidate can be judged on it before it has been served."""
    return needs_log(rule.metric) or rule.against == CONTROL


def is_hook(address: str) -> bool:
    try:
        parts = urlsplit(address)
    except ValueError:  # its message quotes the address
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname) and not re.search(r"\s", address)


class Mail(Settings):
    host: str = Field(min_length=1)
    port: int = Field(25, ge=1, le=65535)
    sender: str = Field(pattern=f"^{EMAIL.pattern}$")


class Monitor(Settings):
    max_age_days: int | None = Field(14, ge=0)  # since the last day of events that the champion has seen
    rules: tuple[Rule, ...] = ()  # for the log alone, beside those of the gate that a log can judge
    gate_only: tuple[str, ...] = ()  # the names or the metrics of gate rules that the log is not held to
    max_drift: float | None = Field(0.5, gt=0, lt=1)  # of the exposure that the gate measured, what a group may lose
    rollback: bool = False
    owners: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # their e-mail addresses and hooks
    mail: Mail | None = None

    @field_validator("rules")
    @classmethod
    def _fit_a_log(cls, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        for rule in rules:
            if not fits_a_log(rule):
                raise ValueError(
                    f"`{rule.label}` can be judged neither on a log of impressions nor before a model is served. "
                    "A log can be compared only with `against: control`, and holds no held-out clicks or scores."
                    if is_for_logs_only(rule)
                    else f"a log of impressions cannot judge `{rule.label}`. Put it under gate.rules."
                )
        return rules

    @field_validator("owners", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        if not isinstance(given, dict):  # pydantic's own error would quote a hook
            raise ValueError(f"give each address under its owner's name, as in {{{ANY_OWNER}: $HOOK}}.")
        return {owner: (listed,) if isinstance(listed, str) else listed for owner, listed in given.items()}

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        for owner, addresses in self.owners.items():
            for number, address in enumerate(addresses, 1):  # a hook's address is a secret, so none is quoted
                if not (EMAIL.fullmatch(address) or VARIABLE.fullmatch(address) or is_hook(address)):
                    raise ValueError(
                        f"address {number} of the owner {owner!r} is none. Give an e-mail address, a hook that starts "
                        "with https://, or $NAME for an environment variable that holds one."
                    )
                if EMAIL.fullmatch(address) and self.mail is None:
                    raise ValueError(f"{address} needs a mail server. Add `mail: {{host: …, sender: …}}`.")
        return self


class Experiment(Settings):
    arm: str  # an attribute of the impressions
    control: str | None = None  # its label. None is the champion's model id
    since: date | None = None  # earlier rows belong to another experiment
    split: dict[str, float] | None = None  # each arm's share of the users, by its label or as control and treatment
    max_in_two_arms: float = Field(0.01, ge=0, lt=1)
    holds_promotion: bool = True  # if a blocking rule is against the control

    @field_validator("split")
    @classmethod
    def _are_shares(cls, split: dict[str, float] | None) -> dict[str, float] | None:
        if split is not None and (len(split) < 2 or min(split.values()) <= 0):
            raise ValueError("give two arms or more a share above 0, as in {control: 0.9, treatment: 0.1}.")
        return split


def with_log_rules_moved(content: Any) -> Any:
    """A config as plain data, in which the rules that only a log can judge have gone from `gate` to `monitor`.

    So all that a night reads of its gate is about candidates, and the gate still needs a blocking rule of its own.
    """
    if not isinstance(content, dict):
        return content
    gate = content.get("gate", {})
    monitor = content.get("monitor") or {}
    if not (isinstance(gate, dict) and isinstance(monitor, dict)):
        return content
    given = gate.get("rules", ())
    own = monitor.get("rules", ())
    if not (isinstance(given, list | tuple) and isinstance(own, list | tuple)):
        return content
    try:
        moves = [is_for_logs_only(Rule.model_validate(rule)) for rule in given]
    except ValidationError:  # it is reported at its place in the file
        return content
    kept = [rule for rule, moved in zip(given, moves, strict=True) if not moved]
    of_log = [*(rule for rule, moved in zip(given, moves, strict=True) if moved), *own]
    if not of_log:
        return content
    # With no rule for a candidate, the config is for `monitor`, and its nights promote nothing.
    gate = ({} if kept else {"mode": "observe"}) | gate | {"rules": kept}
    return content | {"gate": gate, "monitor": monitor | {"rules": of_log}}
