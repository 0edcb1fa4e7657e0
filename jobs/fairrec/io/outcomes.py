"""The usual names of a column that says which rows are clicks. Such a column is never passed over."""

FLAGS = ("clicked", "click", "is_click", "is_clicked", "label", "relevant", "is_relevant", "liked", "like", "purchased")
GRADES = ("rating", "relevance", "rel", "grade", "target", "outcome", "reward")
EVENT_TYPES = ("event", "event_type", "event_name", "action", "behavior", "behavior_type", "interaction_type")
OUTCOMES = (*FLAGS, *GRADES, *EVENT_TYPES)
