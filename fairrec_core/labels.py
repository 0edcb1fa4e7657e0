"""The labels of groups, which a policy and a decision must spell alike."""

UNKNOWN = "unknown"
SPELLINGS_OF_UNKNOWN = (UNKNOWN, "n/a", "#n/a", "(not set)")  # in any case. NA and None can be real labels
CROSS = " × "  # between the labels of crossed attributes
