import pytest

from bootstrap.cli.rollout_flags import seconds
from bootstrap.errors import Refused


@pytest.mark.parametrize(
    ("text", "expected"),
    [("0", 0), ("90s", 90), ("1h30m", 5400), ("1H 30m", 5400), ("1.5h", 5400), ("7d", 604800)],
)
def test_durations(text, expected):
    assert seconds(text, "--wait-for-jobs") == expected


@pytest.mark.parametrize("text", ["", "30", "-1h", "1h30", "500ms", "1w", "h", "1..5h"])
def test_a_duration_without_a_known_unit_is_refused(text):
    with pytest.raises(Refused, match=r"--wait-for-jobs is .* needs a duration with a unit"):
        seconds(text, "--wait-for-jobs")
