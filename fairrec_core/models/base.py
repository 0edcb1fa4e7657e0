"""What a kind of model provides."""

from abc import ABC, abstractmethod
from typing import ClassVar

from fairrec_core.errors import InputError
from fairrec_core.scoring import Model
from fairrec_core.settings import Settings
from fairrec_core.training import Context, TrainingData


class ModelSettings(Settings, ABC):
    """The `model:` section of a config. Import torch inside `fit`."""

    kind: str
    takes_penalties: ClassVar[bool] = False  # it adds `Context.penalties` to its loss
    takes_remedies: ClassVar[bool] = True  # fairrec holds the model, and so can change its scores
    shares_training: ClassVar[bool] = False  # its fit splits the work where `torch.distributed` is initialized
    encodes_items: ClassVar[bool] = False  # it scores new items from their content

    @property
    def is_private(self) -> bool:
        """It states an ε, which covers only what `fit` does."""
        return False

    @property
    def attributes_read(self) -> tuple[str, ...]:
        """Such as item.size, so that a config can refuse a wrong name before the night starts."""
        return ()

    @abstractmethod
    def fit(self, data: TrainingData, context: Context) -> Model:
        """A model whose codes are those of `data`: its users are `data.users.ids`, its items `data.items.ids`."""

    def _require_clicks(self, count: int) -> None:
        if not count:
            raise InputError(
                f"the model {self.kind!r} learns from clicks, and the training days hold none. "
                "Check what `sources` counts as a click."
            )
