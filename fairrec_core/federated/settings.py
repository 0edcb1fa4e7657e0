"""The `federated` model and its remedy, `fairness_scaling`."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fairrec_core.data import Slicing
from fairrec_core.data.profiles import is_habit
from fairrec_core.errors import InputError
from fairrec_core.models import ModelSettings
from fairrec_core.remedies import Remedy, Stage
from fairrec_core.scoring import Model
from fairrec_core.settings import Settings
from fairrec_core.training import Context, TrainingData

USUAL_DELTA = 1e-5


class Privacy(Settings):
    """With only `epsilon`, the noise makes the budget last all rounds. With both, training stops when it is spent."""

    mode: Literal["off", "local", "central"] = "off"
    epsilon: float | None = Field(default=None, gt=0)
    delta: float = Field(default=USUAL_DELTA, gt=0, lt=1)  # at most: many users make it smaller
    noise: float | None = Field(default=None, gt=0)  # the Gaussian σ or the Laplace λ, as a multiple of `clip`
    clip: float | None = Field(default=None, gt=0)  # of a client's whole update: L2 in `central`, L1 in `local`

    @field_validator("mode", mode="before")
    @classmethod
    def _yaml_reads_off_as_false(cls, given: Any) -> Any:
        return "off" if given is False else given

    @model_validator(mode="after")
    def _noise_suits_the_mode(self) -> Self:
        asked = self.epsilon is not None or self.noise is not None
        if self.is_on and not asked:
            raise ValueError(f"privacy mode {self.mode} needs `epsilon` (a budget), `noise`, or both.")
        if not self.is_on and (asked or self.clip is not None):
            raise ValueError("privacy mode is off, so `epsilon`, `noise` and `clip` do nothing. Set `mode: central`.")
        return self

    @property
    def is_on(self) -> bool:
        return self.mode != "off"


class Federated(ModelSettings):
    """Predicts ratings. Each user is a client that fits its own vector and uploads an update of the shared weights."""

    kind: str = "federated"
    graph: Literal["attention", "gcn"] = "attention"
    expansion: bool | None = None  # neighbours from the matcher. By default on, except in a private mode
    factors: int = Field(8, ge=1, le=128)
    rounds: int = Field(40, ge=1)
    learning_rate: float = Field(0.1, gt=0)
    regularization: float = Field(12.0, gt=0)
    participation: float = Field(1.0, gt=0, le=1)  # each client's chance to be called in a round
    drop_out: float = Field(0.0, ge=0, lt=1)  # a called client's chance never to answer
    scale: tuple[float, float] = (1.0, 5.0)  # stated, because the observed range would itself leak
    privacy: Privacy = Privacy()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scale[0] >= self.scale[1]:
            raise ValueError(f"scale is {list(self.scale)}. Write the lowest rating, then the highest.")
        if self.expansion and self.privacy.is_on:
            raise ValueError(
                "graph expansion lets one user's embedding move other clients' updates, so no ε would hold. "
                "Drop `expansion`, or switch privacy off."
            )
        return self

    @property
    def is_private(self) -> bool:
        return self.privacy.is_on

    @property
    def expands(self) -> bool:
        return not self.privacy.is_on if self.expansion is None else self.expansion

    @property
    def fairness(self) -> "FairnessScaling | None":
        return None

    def fit(self, data: TrainingData, context: Context) -> Model:
        from fairrec_core.federated.fit import fit

        return fit(self, data, context)


class FairnessScaling(Remedy):
    """Scales each client's update by how well its group is served. The strength is β."""

    kind: str = "fairness_scaling"
    by: str
    alpha: Literal[1, 2] = 1  # the power of the gap in the objective
    weights: Literal["paper", "exact"] = "paper"

    reads_tuning_events = False
    stage = Stage.LOSS
    ladder = (0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9)
    repairs = ("rmse",)

    @field_validator("by")
    @classmethod
    def _one_user_attribute(cls, by: str) -> str:
        slicing = Slicing.parse(by)
        if slicing.item or len(slicing.user) != 1:
            raise ValueError(f"fairness_scaling compares groups of users, not {by!r}. Write user.ATTRIBUTE.")
        return by

    @property
    def slicing(self) -> Slicing:
        return Slicing.parse(self.by)

    def check(self, model: ModelSettings) -> None:
        if not isinstance(model, Federated):
            raise ValueError(f"fairness_scaling needs the model `federated`, not {model.kind!r}.")
        if model.privacy.is_on and self.strength == "auto":
            raise ValueError(
                "`strength: auto` trains many times, and ε counts one training. Give fairness_scaling a number."
            )
        if model.privacy.is_on and is_habit(self.slicing.user[0]):
            raise ValueError(
                f"{self.by} is cut from everyone's histories, so one user could move others between groups and no ε "
                "would hold. Use an attribute of the users table, such as activity above a fixed count."
            )

    def adjust(self, model: ModelSettings, strength: float) -> ModelSettings:
        if isinstance(model, _ScaledFederated):
            raise InputError(f"fairness_scaling is listed for {model.scaling.by} and for {self.by}. Keep one of them.")
        self.check(model)
        return _ScaledFederated(**dict(model), scaling=self.model_copy(update={"strength": strength}))


class _ScaledFederated(Federated):
    """What the remedy trains. It is a class of its own so that `scaling` is no key of the `model:` section."""

    scaling: FairnessScaling

    @property
    def fairness(self) -> FairnessScaling:
        return self.scaling
