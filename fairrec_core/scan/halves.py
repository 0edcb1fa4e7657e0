"""The two halves of the users."""

import numpy as np

from fairrec_core.evidence import BUCKETS

# Each bucket's half. One bit of a CRC is linear in the id's characters, so it could follow a pattern in the ids.
HALF = np.arange(BUCKETS) * 167 % BUCKETS * 2 // BUCKETS
