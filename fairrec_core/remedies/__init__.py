"""The remedies. Each kind's settings import without torch, so that reading a config stays quick."""

from fairrec_core.registry import Registry
from fairrec_core.remedies.base import Remedy, Stage

__all__ = ["REMEDIES", "Remedy", "Stage"]

REMEDIES: Registry[Remedy] = Registry(
    "remedy",
    "fairrec.remedies",
    {
        "pairwise": "fairrec_core.remedies.pairwise:Pairwise",
        "offset": "fairrec_core.remedies.offset:Offset",
        "calibration": "fairrec_core.remedies.calibration:Calibration",
        "gen": "fairrec_core.remedies.cold_start:Gen",
        "scale": "fairrec_core.remedies.cold_start:Scale",
        "noise": "fairrec_core.remedies.cold_start:Noise",
        "floor": "fairrec_core.remedies.cold_start:Floor",
        "policy": "fairrec_core.remedies.tuned_policy:TunedPolicy",
        "fairness_scaling": "fairrec_core.federated.settings:FairnessScaling",
    },
)
