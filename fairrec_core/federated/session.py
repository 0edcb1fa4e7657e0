"""One training: its parties, its rounds and its checkpoints."""

import hashlib
import secrets

import numpy as np

from fairrec_core.errors import InputError
from fairrec_core.federated.batched import Batched
from fairrec_core.federated.budget import noisy_census, plan_of
from fairrec_core.federated.clients import ClientData
from fairrec_core.federated.network import Network
from fairrec_core.federated.protocol import OneByOne
from fairrec_core.federated.server import Server
from fairrec_core.federated.settings import Federated
from fairrec_core.federated.uploads import Rules
from fairrec_core.training import Context, TrainingData


class Session:
    def __init__(self, settings: Federated, data: TrainingData, seed: int, fits: int = 1) -> None:
        self.settings = settings
        self.seed = seed
        self.fits = fits
        self.clients = ClientData.of(data, settings, seed)
        private = settings.privacy.is_on
        self._prepare(noisy_census(len(self.clients)) if private else 0)
        # Whoever can repeat the noise can subtract it, and the config's seed is no secret.
        self.entropy = np.frombuffer(secrets.token_bytes(32), np.uint8) if private else np.array([seed])

    def _prepare(self, census: float) -> None:
        self.census = census
        self.plan = plan_of(self.settings, census, self.fits)
        self.rules = Rules(Network.of(self.settings, self.clients.ratings.shape[1]), self.plan.mechanism)
        self.server = Server(self.settings, self.rules, self.plan, groups=self.clients.groups, seed=self.seed)
        self.batched = Batched(self.clients, self.rules)

    def round(self, cohort: Batched | OneByOne) -> None:
        """`cohort` is the clients, the matcher and the aggregator, as the server sees them."""
        rng = np.random.default_rng([self.server.done + 1, *self.entropy.tolist()])
        (noise,) = rng.spawn(1)  # a stream of its own, so that the number of clients does not shift it
        called, answers = rng.random((2, len(self.clients)))
        present = np.flatnonzero((called < self.settings.participation) & (answers >= self.settings.drop_out))
        self.server.receive(cohort.round(self.server.broadcast(), present, noise))

    def run(self, context: Context) -> None:
        """The rounds that are left. One that is repeated after a kill repeats its noise, so it spends no more."""
        name = self._checkpoint_name()
        if context.checkpoints is not None and (saved := context.checkpoints.load(name)) is not None:
            self._prepare(float(saved["census"][0]))
            self.server.state = {key: saved[key] for key in self.server.state}
            self.batched.state = {key: saved[key] for key in self.batched.state}
            self.entropy = saved["entropy"]
        while self.server.done < self.plan.rounds:
            self._save(context, name)
            try:
                with np.errstate(over="raise", invalid="raise"):
                    self.round(self.batched)
            except (FloatingPointError, np.linalg.LinAlgError) as error:
                message = f"training diverged in round {self.server.done + 1}. Lower the model's learning_rate."
                raise InputError(message) from error
            context.progress(f"round {self.server.done} of {self.plan.rounds}")
        self.entropy = np.zeros_like(self.entropy)  # the last checkpoint overwrites the secret
        self._save(context, name)

    def _save(self, context: Context, name: str) -> None:
        if context.checkpoints is not None:
            own = {"entropy": self.entropy, "census": np.array([self.census])}
            context.checkpoints.save(name, self.server.state | self.batched.state | own)

    def _checkpoint_name(self) -> str:
        """It covers the data too: the same noise on other data would show their difference."""
        ratings = self.clients.ratings
        layout = f"{ratings.shape} {sorted(self.server.state)}"
        digest = hashlib.sha256(f"{self.settings.model_dump_json()} {self.seed} {layout}".encode())
        for array in (ratings.data, ratings.indices, ratings.indptr, self.clients.held_out.indices, self.clients.group):
            digest.update(array.tobytes())
        return f"federated-{digest.hexdigest()[:24]}"
