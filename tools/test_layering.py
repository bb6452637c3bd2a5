from pathlib import Path

import pytest
from layering import violations


def faults(root, file, text):
    (root / file).parent.mkdir(parents=True)
    (root / file).write_text(text)
    return list(violations(root, Path(file)))


@pytest.mark.parametrize(
    ("file", "included"),
    [
        ("src/engine/a.cpp", '"backend/cpu/team.h"'),
        ("src/backend/cpu/a.cpp", '"backend/plan.h"'),
        ("src/models/a.cpp", '"graph/op.h"'),
        ("src/base/a.cpp", "<fmt/core.h>"),
        ("tests/base/a.cpp", '"engine/engine.h"'),
    ],
)
def test_includes_may_point_down(tmp_path, file, included):
    assert faults(tmp_path, file, f"#include {included}\n") == []


@pytest.mark.parametrize(
    ("folder", "included"),
    [
        ("base", "quant/formats.h"),
        ("hub", "chat/template.h"),
        ("chat", "hub/hub.h"),
        ("models", "backend/cpu/team.h"),
        ("layers", "state/pages.h"),
    ],
)
def test_includes_may_not_point_up_sideways_or_at_a_device(tmp_path, folder, included):
    found = faults(tmp_path, f"src/{folder}/a.h", f"#pragma once\n# include <{included}>\n")
    assert found == [f"src/{folder}/a.h:2: src/{folder} may not include {included}"]


def test_a_relative_path_does_not_get_round_the_check(tmp_path):
    assert "as a path from src/" in faults(tmp_path, "src/base/a.h", '#include "../engine/engine.h"\n')[0]


def test_a_new_folder_needs_a_layer(tmp_path):
    assert "is in no layer" in faults(tmp_path, "src/novel/a.h", "")[0]
