"""A parser for the number formats of spreadsheets: 0,25 or 25% or 1/4 or 1.234,5 or (150)."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

_GROUPED_TEMPLATE = r"[+-]?[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+(?:{decimal_mark}\d*)?"
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is either 1234 or 1.234
_PLAIN = re.compile(r"[+-]?(?=\.?\d)\d*(?:\.(?P<decimals>\d*))?(?:[eE](?P<exponent>[+-]?\d{1,3}))?")


class ParsedNumber(NamedTuple):
    value: float
    resolution: float  # the unit of the last decimal place; 0 if the value is exact


def detect_decimal_marks(texts: Iterable[str]) -> set[str]:
    """The characters, of "." and ",", that some text unambiguously uses as its decimal mark."""
    decimal_marks = set()
    for text in texts:
        mark = max(".,", key=text.rfind)
        if text.count(mark) == 1 and not _AMBIGUOUS.fullmatch(_normalize_text(text)):
            decimal_marks.add(mark)
    return decimal_marks


def parse_number(text: str, decimal_marks: set[str], allow_grouping: bool) -> ParsedNumber:
    """Parse one cell of a file that uses `decimal_marks`.

    `allow_grouping` permits thousands separators. The message of a `ValueError` continues a
    sentence whose subject is the cell.
    """
    text = _normalize_text(text)
    if text.endswith("%"):
        value, resolution = parse_number(text[:-1], decimal_marks, allow_grouping)
        return ParsedNumber(value / 100, (resolution or 1) / 100)
    numerator, _, denominator = text.partition("/")
    if numerator.isdecimal() and denominator.isdecimal() and int(denominator):
        return ParsedNumber(int(numerator) / int(denominator), 0.0)
    if allow_grouping:
        text = _remove_thousands_separators(text, decimal_marks)
    match = _PLAIN.fullmatch(text.replace(",", "."))
    if not match or not math.isfinite(value := float(match[0])):
        raise ValueError("is not a finite number")
    decimals, exponent = match["decimals"], int(match["exponent"] or 0)
    return ParsedNumber(value, 10.0 ** min(0, exponent - len(decimals)) if decimals else 0.0)


def _remove_thousands_separators(text: str, decimal_marks: set[str]) -> str:
    if _AMBIGUOUS.fullmatch(text):
        if len(decimal_marks) != 1:
            raise ValueError(
                f"could be {text[:-4]}{text[-3:]} or a decimal; write it without a thousands "
                "separator, or with a fourth decimal"
            )
        if text[-4] in decimal_marks:
            return text
    for separators, decimal_mark in (",' ", r"\."), (".' ", ","):
        pattern = _GROUPED_TEMPLATE.format(separators=separators, decimal_mark=decimal_mark)
        if re.fullmatch(pattern, text):
            return re.sub(f"[{separators}]", "", text)
    return text


def _normalize_text(text: str) -> str:
    """Normalize Unicode and whitespace, and rewrite the accounting formats (1) and 1- as -1."""
    text = " ".join(unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").split())
    return re.sub(r"^(?:\((\d.*)\)|(\d.*)-)$", r"-\1\2", text)
