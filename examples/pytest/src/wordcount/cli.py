"""The command line."""

import argparse
from pathlib import Path

from wordcount import most_common


def main() -> None:
    parser = argparse.ArgumentParser(prog="wordcount")
    parser.add_argument("file", type=Path)
    parser.add_argument("--top", type=int, default=10)
    options = parser.parse_args()
    for word, count in most_common(options.file.read_text("utf-8"), options.top):
        print(count, word)
