"""Who and what a night is about, coded as integers."""

from fairrec_core.data.bands import Bands
from fairrec_core.data.entities import Catalogue, Role, Users
from fairrec_core.data.records import Events, Pairs, incidence
from fairrec_core.data.segments import Segments, Slicing
from fairrec_core.data.vocabulary import Vocabulary
from fairrec_core.labels import UNKNOWN

__all__ = [
    "UNKNOWN",
    "Bands",
    "Catalogue",
    "Events",
    "Pairs",
    "Role",
    "Segments",
    "Slicing",
    "Users",
    "Vocabulary",
    "incidence",
]
