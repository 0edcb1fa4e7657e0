"""Shows on stderr how a night gets on."""

from rich.console import Console
from rich.text import Text

from fairrec.pipeline.context import StepResult
from fairrec.pipeline.graph import Step
from fairrec.pipeline.runner import RunListener
from fairrec.pipeline.wording import sentences

SPEAK_AT_ONCE = ("ingest", "promote", "report")  # the other steps' notes come with the verdict


class Terminal(RunListener):
    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.spinner = self.console.status("")
        self.doing = ""

    def __enter__(self) -> "Terminal":
        self.spinner.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.spinner.stop()

    def started(self, step: Step) -> None:
        self.doing = step.doing
        self.spinner.update(Text(step.doing))

    def progress(self, message: str) -> None:
        self.spinner.update(Text(f"{self.doing}: {message}"))
        if not self.console.is_terminal and not message.startswith(("epoch", "round")):
            self.console.print(f"  {message}", soft_wrap=True)

    def finished(self, step: Step, result: StepResult, seconds: float) -> None:
        self.console.print(Text.assemble(("✓ ", "green"), step.doing, (f" ({seconds:.0f} s)", "dim")))
        for note in sentences(result) if step.name in SPEAK_AT_ONCE else ():
            self.console.print(f"  {note}", soft_wrap=True)
