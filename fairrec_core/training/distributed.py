"""Training in several processes, where `torch.distributed` has been initialized."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torch import Tensor, distributed

from fairrec_core.data import Events


@dataclass(frozen=True)
class ProcessGroup:
    """Every process reads the same batches and takes its share of each, so all make the same steps."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "ProcessGroup":
        if distributed.is_available() and distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        return cls()

    def share(self, batches: Iterable[Events]) -> Iterator[Events]:
        """This process's part of each batch, but for a batch too short to give every process an event."""
        return (batch[self.rank :: self.size] for batch in batches if len(batch) >= self.size)

    def average(self, gradient: Tensor) -> Tensor:
        """The mean over the processes. A sparse gradient sends only its own rows."""
        if self.size == 1:
            return gradient
        gradient = gradient.coalesce() if gradient.is_sparse else gradient.contiguous()
        distributed.all_reduce(gradient)
        return gradient / self.size
