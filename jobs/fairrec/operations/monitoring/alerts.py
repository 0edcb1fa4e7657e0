"""Tells a rule's owner of its breach, by e-mail or through a hook."""

import html
import json
import os
import smtplib
import ssl
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from email.message import EmailMessage
from email.utils import formatdate
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

from fairrec.config import Config
from fairrec.config.monitor import ANY_OWNER, EMAIL, VARIABLE, Mail, is_hook
from fairrec.decision import REPORT
from fairrec.io.files import exists, write_whole
from fairrec.operations.monitoring.runs import digest
from fairrec.registry.monitoring import MonitoredDay
from fairrec.warehouse import Warehouse
from fairrec_core.errors import InputError

TIMEOUT = 15  # seconds


@dataclass(frozen=True)
class Breach:
    rule: str  # its name, or else its label
    owner: str | None
    reason: str
    next_step: str | None = None
    report: str | None = None
    subject: str = "champion"


def breaches_of(found: MonitoredDay) -> list[Breach]:
    arm = found.decision.lineage.get("Arm")
    lead = f"In the arm {arm}: " if arm else ""
    report = str(found.folder / REPORT)
    subject = f"{found.subject} {arm}" if arm else found.subject
    return [
        Breach(rule.title, rule.owner, lead + result.reason, result.next_step, report, subject)
        for rule, result in found.breaches
    ]


def notify(config: Config, day: date, breaches: Iterable[Breach], actions: Sequence[str] = ()) -> list[str]:
    """Each address hears once of a day's breaches, however often that day is run. Returns what went wrong.

    Args:
        config: Holds the addresses.
        day: The day that was judged.
        breaches: An owner gets one message with all of theirs.
        actions: Sentences on what was done about them.
    """
    owners = config.monitor.owners
    by_owner = defaultdict(list)
    for breach in breaches:
        by_owner[breach.owner if breach.owner in owners else ANY_OWNER].append(breach)
    warehouse = Warehouse(config.warehouse)
    problems = []
    for owner, own in by_owner.items():
        for number, address in enumerate(owners.get(owner, ()), 1):
            what = digest(owner, address, [(breach.subject, breach.rule) for breach in own])
            receipt = warehouse.work_folder("monitor") / config.name / f"{day}-{what}.sent"
            with warehouse.lock(f"alerts-{config.name}"):
                if exists(receipt):
                    continue
                try:
                    _send(config, _resolved(address), _Message(config.name, day, owner, own, actions))
                except (OSError, HTTPException, InputError, UnicodeError) as error:
                    problems.append(
                        f"{owner} could not be told at address {number}: {_cause(error)}. The next run tries again."
                    )
                else:
                    write_whole(receipt, b"")
    return problems


@dataclass(frozen=True)
class _Message:
    name: str
    day: date
    owner: str
    breaches: Sequence[Breach]
    actions: Sequence[str]

    @property
    def title(self) -> str:
        return f"fairrec: a breach in {self.name} on {self.day}"

    def lines(self) -> Iterator[str]:
        for breach in self.breaches:
            yield f"- {breach.reason} {breach.next_step or ''}".rstrip()
        yield from self.actions
        yield from dict.fromkeys(f"Report: {breach.report}" for breach in self.breaches if breach.report)


def _resolved(address: str) -> str:
    if not (variable := VARIABLE.fullmatch(address)):
        return address
    value = os.environ.get(variable[1], "").strip()
    if not (EMAIL.fullmatch(value) or is_hook(value)):
        raise InputError(f"the environment variable {variable[1]} holds no e-mail address or hook")
    return value


def _send(config: Config, address: str, message: _Message) -> None:
    if is_hook(address):
        _post(address, message)
    elif config.monitor.mail:
        _mail(config.monitor.mail, address, message)
    else:
        raise InputError("an e-mail address needs monitor.mail")


class _NoRedirects(HTTPRedirectHandler):
    """urllib would follow with a GET that has no body, and take its answer for a delivery."""

    def redirect_request(self, *arguments: object) -> None:
        return None


def _post(hook: str, message: _Message) -> None:
    body = {
        "text": html.escape("\n".join([message.title, *message.lines()]), quote=False),  # chats read <…> as markup
        "name": message.name,
        "day": message.day.isoformat(),
        "owner": message.owner,
        "breaches": [vars(breach) for breach in message.breaches],
        "actions": list(message.actions),
    }
    request = Request(hook, json.dumps(body).encode(), {"Content-Type": "application/json"})
    build_opener(_NoRedirects).open(request, timeout=TIMEOUT).close()


def _mail(settings: Mail, address: str, message: _Message) -> None:
    letter = EmailMessage()
    letter["Subject"] = message.title
    letter["From"] = settings.sender
    letter["To"] = address
    letter["Date"] = formatdate()
    letter.set_content("\n".join(message.lines()), cte="quoted-printable")
    with smtplib.SMTP(settings.host, settings.port, timeout=TIMEOUT) as server:
        if user := os.environ.get("FAIRREC_SMTP_USER"):
            server.starttls(context=ssl.create_default_context())  # it fails rather than send a password in the clear
            server.login(user, os.environ.get("FAIRREC_SMTP_PASSWORD", ""))
        server.send_message(letter)


def _cause(error: Exception) -> str:
    """Without the address, as that of a hook is a secret."""
    if isinstance(error, HTTPError):
        return f"the hook answered with status {error.code}"
    if isinstance(error, InputError | smtplib.SMTPException):
        return str(error).rstrip(".")
    cause = getattr(error, "reason", error)
    return getattr(cause, "strerror", None) or type(cause).__name__
