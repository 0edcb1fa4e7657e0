from fairrec.pipeline.external.tables import Answers

__all__ = ["Answers"]
