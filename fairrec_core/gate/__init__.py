"""Rules, and the verdict that the evidence earns under them."""

from fairrec_core.gate.decide import decide
from fairrec_core.gate.outcomes import Check, Outcome, RuleResult, Verdict
from fairrec_core.gate.rules import Gate, Rule

__all__ = ["Check", "Gate", "Outcome", "Rule", "RuleResult", "Verdict", "decide"]
