import pytest

from patchmill.core.formats.times import parse_time, parse_utc


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-03-01", "2024-03-01T00:00:00+00:00"),
        ("2024-03-01 10:20", "2024-03-01T10:20:00+00:00"),
        ("2024-03-01t10:20:30.5z", "2024-03-01T10:20:30.500000+00:00"),
        ("2024-03-01T10:20:30.1234567Z", "2024-03-01T10:20:30.123456+00:00"),
        ("2024-03-01T01:00:00+02:00", "2024-02-29T23:00:00+00:00"),
    ],
)
def test_parse_utc_converts_to_utc(text, expected):
    assert parse_utc(text).isoformat() == expected


def test_parse_time_keeps_zone_or_stays_naive():
    assert parse_time("2024-03-01T01:00+02:00").isoformat() == "2024-03-01T01:00:00+02:00"
    assert parse_time("2024-03-01T01:00").tzinfo is None
