"""Writes src/tokenizer/new_characters.h from the Unicode tables of the tokenizers library. Run from the root."""

import bisect
import unicodedata
from pathlib import Path

from tokenizers import Regex, normalizers, pre_tokenizers

OLDEST_SUPPORTED = "14.0"  # the Unicode version of PCRE2 10.42
CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Cf"
HEADER = f"""\
// Written by conformance/make_tokenizer_unicode_table.py.
#pragma once

#include <string_view>

namespace quern::tokenizer {{

/// Characters newer than Unicode {OLDEST_SUPPORTED}, which PCRE2 may take as unassigned. The stand-in is the nearest
/// older character with the same general category and the same length in UTF-8.
struct NewCharacters {{
    char32_t first;
    char32_t last;
    char32_t stand_in;
}};

// clang-format off
constexpr NewCharacters kNewCharacters[] = {{
"""
MIDDLE = """\
};

/// The library's Punctuation step has an older table still, which lacks these. They are members of a regex's set.
constexpr std::string_view kNewPunctuation =
"""
FOOTER = ";\n// clang-format on\n\n}  // namespace quern::tokenizer\n"


def matching(character_set: str, text: str) -> str:
    return str(normalizers.Replace(Regex(f"[^{character_set}]+"), "").normalize_str(text))


def nearest(code: int, older: list[int]) -> int:
    index = bisect.bisect(older, code)
    same_length = [c for c in older[max(index - 1, 0) : index + 1] if len(chr(c).encode()) == len(chr(code).encode())]
    return min(same_length, key=lambda c: abs(c - code))


def runs(codes: set[int]) -> list[tuple[int, int]]:
    firsts = sorted(code for code in codes if code - 1 not in codes)
    lasts = sorted(code for code in codes if code + 1 not in codes)
    return list(zip(firsts, lasts, strict=True))


def rows_of(cells: list[str], width: int, separator: str) -> list[str]:
    return [separator.join(cells[i : i + width]) for i in range(0, len(cells), width)]


def main() -> None:
    if not unicodedata.unidata_version.startswith(OLDEST_SUPPORTED):
        raise SystemExit(f"this Python does not have Unicode {OLDEST_SUPPORTED}; use Python 3.11")
    assigned = matching(r"\P{Cn}", "".join(chr(c) for c in range(0xF0000) if not 0xD800 <= c < 0xE000))
    remover = pre_tokenizers.Punctuation("removed")
    new_punctuation = {ord(c) for c in matching(r"\p{P}", assigned) if remover.pre_tokenize_str(c)}

    ranges: list[tuple[int, int, int]] = []
    for category in CATEGORIES.split():
        members = {ord(c) for c in matching(rf"\p{{{category}}}", assigned)}
        new = {code for code in members if unicodedata.category(chr(code)) == "Cn"}
        # New punctuation must stay unknown to the Punctuation step.
        older = sorted((members & new_punctuation if category.startswith("P") else members) - new)
        ranges += [(first, last, nearest(first, older)) for first, last in runs(new)]

    cells = ["{" + ", ".join(f"0x{code:05X}" for code in row) + "}," for row in sorted(ranges)]
    table = "".join(f"    {row}\n" for row in rows_of(cells, 4, " "))
    spans = [rf"\x{{{first:04X}}}-\x{{{last:04X}}}" for first, last in runs(new_punctuation)]
    literal = "\n".join(f'    R"({row})"' for row in rows_of(spans, 5, ""))
    Path("src/tokenizer/new_characters.h").write_text(HEADER + table + MIDDLE + literal + FOOTER)


if __name__ == "__main__":
    main()
