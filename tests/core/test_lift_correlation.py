from dataclasses import replace

import pytest

from fairrec_core.evidence.correlation import lift_miscalibration_correlation
from fairrec_core.evidence.readings import MetricRow


def rows_of(**segments):
    return [
        MetricRow("candidate", metric, "user.taste", segment, None, value, value, None, None, 1, 1)
        for segment, values in segments.items()
        for metric, value in zip(("popularity_lift", "miscalibration"), values, strict=True)
    ]


def test_it_pairs_the_known_segments_of_one_model_and_attribute():
    rows = rows_of(G1=(1, 0.1), G2=(2, 0.3), G3=(3, 0.2), G4=(9, None), unknown=(50, 0.0))
    others = rows_of(G1=(7, 0.9))
    rows += [replace(row, model="champion") for row in others] + [replace(row, attribute="user.age") for row in others]
    assert lift_miscalibration_correlation(rows[::-1], "candidate", "user.taste") == pytest.approx(0.5)
    assert lift_miscalibration_correlation(rows, "candidate", "user.taste") == pytest.approx(0.5)


@pytest.mark.parametrize("rows", [[], rows_of(F=(1, 0.1), M=(2, 0.3)), rows_of(a=(1, 0.1), b=(2, 0.1), c=(3, 0.1))])
def test_too_few_or_equal_segments_give_no_value(rows):
    assert lift_miscalibration_correlation(rows, "candidate", "user.taste") is None
