"""A task for each kind of step from `plan` on. They pass each other only the run's id."""

from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowSkipException

from fairrec.airflow.alerts import Blocked, bad_input_is_final
from fairrec.airflow.days import day_before_run, named_day
from fairrec.airflow.submit import Submit
from fairrec.config import Config
from fairrec.pipeline.outputs import GateOutput
from fairrec_core.errors import InputError

if TYPE_CHECKING:
    from fairrec.pipeline.context import RunContext, StepResult


class Plan(BaseOperator):
    def __init__(self, *, config: Config, **kwargs: Any) -> None:
        super().__init__(multiple_outputs=True, **kwargs)
        self.config = config

    def execute(self, context: Context) -> dict[str, Any]:
        from fairrec.airflow.entries import place_of
        from fairrec.external.handover import Handover
        from fairrec.pipeline.runner import open_night
        from fairrec.warehouse import Warehouse
        from fairrec.warehouse.surfaces import Events

        with bad_input_is_final():
            warehouse = Warehouse(self.config.warehouse)
            day = named_day(self.config, context)
            if day is None:
                finished = day_before_run(self.config, context)
                days = Events(warehouse, self.config.surface).days()
                day = max((one for one in days if one <= finished), default=finished)
            night = open_night(self.config, day, anew=True)
            return {
                "name": night.run.name,
                "day": day.isoformat(),
                "run_id": night.run.run_id,
                "warehouse": str(warehouse),
                "folder": str(night.folder),
                "handover": str(Handover.of(warehouse, night.run).folder),
                "champion_id": night.run.champion_id,
                "champion_uri": place_of(warehouse, night.run.champion_id)["uri"],
            }


def _planned_night(task: BaseOperator, plan_id: str, context: Context) -> "RunContext":
    from fairrec.pipeline.context import RunContext
    from fairrec.warehouse import Warehouse
    from fairrec.warehouse.runs import Run

    if (planned := context["ti"].xcom_pull(task_ids=plan_id)) is None:
        raise InputError(f"the task {plan_id} has made no plan in this DAG run. Clear it, with the tasks after it.")
    warehouse = Warehouse(planned["warehouse"])
    return RunContext(warehouse, Run.load(warehouse, planned["run_id"]), lambda message: task.log.info("%s", message))


class SparkSteps(Submit):
    """Steps that share one Spark session. If all of them are done already, none is started."""

    def __init__(self, *, steps: list[str], plan_id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.steps = steps
        self.plan_id = plan_id

    def execute(self, context: Context) -> None:
        with bad_input_is_final():
            night = _planned_night(self, self.plan_id, context)
            left = [step for step in self.steps if not night.is_done(step)]
            if not left or night.is_decided:
                self.log.info("Run %s has done this already.", night.run.run_id)
                return
            arguments = ["job", *left, "--warehouse", str(night.warehouse), "--run-id", night.run.run_id]
            self.submit(context, arguments, [night.result_path(step) for step in left])


class WorkerStep(BaseOperator):
    """A step that needs no JVM, and so runs in Airflow's worker."""

    def __init__(self, *, step: str, plan_id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.step = step
        self.plan_id = plan_id

    def execute(self, context: Context) -> Any:
        from fairrec.pipeline.runner import run_step
        from fairrec.pipeline.wording import sentences

        with bad_input_is_final():
            night = _planned_night(self, self.plan_id, context)
            result = run_step(night, self.step)
            for note in sentences(result):
                self.log.info("%s", note)
            return self.conclude(night, result)

    def conclude(self, night: "RunContext", result: "StepResult") -> dict[str, Any] | None:
        from fairrec.decision import REPORT, Decision
        from fairrec_core.gate.next_steps import steps_of, waits_for_data

        if result.status == "blocked":
            verdict = str(GateOutput.of(result.facts).verdict)
            report = str(night.decision_folder / REPORT)
            judged = Decision.read(night.decision_folder).verdict
            raise Blocked(
                night.run.name,
                str(night.run.day),
                verdict,
                result.notes,
                night.run.run_id,
                report,
                steps_of(judged),
                waits_for_data(judged),
            )
        return None


class Promote(WorkerStep):
    """Succeeds only if this run's model is the champion, so that whatever follows it may deploy."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(multiple_outputs=True, **kwargs)

    def conclude(self, night: "RunContext", result: "StepResult") -> dict[str, Any]:
        from fairrec.airflow.entries import describe
        from fairrec.pipeline.wording import sentences
        from fairrec.registry.ledger import Ledger

        entry = Ledger(night.warehouse, night.run.name).champion()
        # By run and not by model, because `forget` and `extend` put a child of the judged model in its place.
        if entry is None or entry.model_id is None or entry.run_id != night.run.run_id:
            raise AirflowSkipException(" ".join(["This run's model is not the champion.", *sentences(result)]))
        return describe(night.warehouse, entry)


class Report(WorkerStep):
    """Runs however the gate ended, and is skipped if the night never came to a verdict."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(trigger_rule="all_done", **kwargs)

    def execute(self, context: Context) -> None:
        ti = context["ti"]
        # A cleared task keeps its XCom until it starts again, so only its state tells whether the plan is current.
        state = ti.get_task_states(ti.dag_id, task_ids=[self.plan_id], run_ids=[ti.run_id])[ti.run_id][self.plan_id]
        with bad_input_is_final():
            night = _planned_night(self, self.plan_id, context) if state == "success" else None
        if not (night and night.is_decided):
            raise AirflowSkipException("The night came to no verdict, so there is no report.")
        super().execute(context)
