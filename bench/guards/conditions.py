"""Finds the conditions on which stock rules decline, and draws them in a fixed order."""

import hashlib
import re
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

FOLDERS = ("passes/onnx/rules", "passes/onnx/fusions")
NOTHING = r"(?:nullptr|std::nullopt);"


@dataclass(frozen=True)
class Condition:
    file: str
    start: int
    end: int
    text: str
    # Its value where the rule goes on.
    passes_as: bool


def closing_bracket(source: str, opening: int) -> int:
    depth = 0
    for position in range(opening, len(source)):
        depth += {"(": 1, ")": -1}.get(source[position], 0)
        if depth == 0:
            return position
    raise ValueError("a bracket is not closed")


def conditions_in(root: Path, file: str) -> list[Condition]:
    """Those of `if (...) return nullptr;` and `return ... ? x : nullptr;`, also with nullopt."""
    source = (root / file).read_text()
    spans = []
    for match in re.finditer(r"\bif \(", source):
        end = closing_bracket(source, match.end() - 1)
        if re.match(rf"\)\s*{{?\s*return {NOTHING}", source[end:]):
            spans.append((match.end(), end, False))
    for match in re.finditer(rf"\breturn ([^;?]+?)\s+\?[^;?]+:\s+{NOTHING}", source):
        spans.append((*match.span(1), True))
    return [
        Condition(file, start, end, " ".join(source[start:end].split()), passes_as)
        for start, end, passes_as in sorted(spans)
    ]


def draw(root: Path) -> list[Condition]:
    """One from each file with rules in turn, and within a file by the hash of the text."""
    piles = [
        sorted(
            conditions_in(root, str(path.relative_to(root))),
            key=lambda condition: hashlib.sha256(condition.text.encode()).digest(),
        )
        for folder in FOLDERS
        for path in sorted((root / folder).glob("*.cc"))
        if "RuleSet& rules" in path.read_text()
    ]
    return [condition for row in zip_longest(*piles) for condition in row if condition]
