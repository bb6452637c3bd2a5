"""Writes src/tokenizer/new_characters.h from the Unicode tables of the tokenizers library. Run from the root."""

import bisect
import unicodedata
from pathlib import Path

from tokenizers import Regex, normalizers

OLDEST_SUPPORTED = "14.0"  # the Unicode version of PCRE2 10.42
CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Cf"
HEADER = f"""\
// Written by conformance/make_tokenizer_unicode_table.py.
#pragma once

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
FOOTER = "};\n// clang-format on\n\n}  // namespace quern::tokenizer\n"


def matching(character_set: str, text: str) -> str:
    return str(normalizers.Replace(Regex(f"[^{character_set}]+"), "").normalize_str(text))


def nearest(code: int, older: list[int]) -> int:
    index = bisect.bisect(older, code)
    same_length = [c for c in older[max(index - 1, 0) : index + 1] if len(chr(c).encode()) == len(chr(code).encode())]
    return min(same_length, key=lambda c: abs(c - code))


def main() -> None:
    if not unicodedata.unidata_version.startswith(OLDEST_SUPPORTED):
        raise SystemExit(f"this Python does not have Unicode {OLDEST_SUPPORTED}; use Python 3.11")
    assigned = matching(r"\P{Cn}", "".join(chr(c) for c in range(0xF0000) if not 0xD800 <= c < 0xE000))
    ranges: list[list[int]] = []
    for category in CATEGORIES.split():
        members = matching(rf"\p{{{category}}}", assigned)
        older = [ord(c) for c in members if unicodedata.category(c) != "Cn"]
        found: list[list[int]] = []
        for code in sorted({ord(c) for c in members} - set(older)):
            if found and found[-1][1] == code - 1:
                found[-1][1] = code
            else:
                found.append([code, code, nearest(code, older)])
        ranges += found
    cells = ["{" + ", ".join(f"0x{code:05X}" for code in row) + "}," for row in sorted(ranges)]
    lines = ["    " + " ".join(cells[i : i + 4]) + "\n" for i in range(0, len(cells), 4)]
    Path("src/tokenizer/new_characters.h").write_text(HEADER + "".join(lines) + FOOTER)


if __name__ == "__main__":
    main()
