import pytest

from wordcount import most_common


@pytest.mark.parametrize(
    ("text", "expected"),
    [("", []), ("Pod, pod. POD!", [("pod", 3)]), ("b a", [("a", 1), ("b", 1)])],
    ids=["empty", "case", "ties"],
)
def test_counts(text: str, expected: list[tuple[str, int]]) -> None:
    assert most_common(text, 5) == expected
