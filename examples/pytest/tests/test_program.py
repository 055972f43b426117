"""Tests the program that the build step made, which WORDCOUNT names."""

import os
import subprocess
from pathlib import Path

SAMPLE = Path(__file__).parent / "data" / "sample.txt"


def run(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [os.environ["WORDCOUNT"], *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_prints_the_commonest_words() -> None:
    assert run(str(SAMPLE), "--top", "2").stdout == "3 node\n2 pod\n"


def test_needs_a_file() -> None:
    assert run().returncode == 2
