"""The tables of helpers that are printed from the functions' definitions."""

import pytest

from axisfold.printing import functions
from axisfold.printing.helpers import reached


def test_only_what_a_kernel_reaches_is_printed(monkeypatch):
    names, printed = [], functions.printed
    monkeypatch.setattr(
        functions, "printed", lambda name, *rest: names.append(name) or printed(name, *rest)
    )
    table = functions.function_table.__wrapped__("avx2")
    assert "log_f32" in table
    assert "erfc_f64" in [*table]
    assert names == []
    helpers = [each.name for each in reached(table, ["exp_nonpositive_f32"])]
    assert helpers == ["less_ln2s_f32", "lowered_exp_f32", "two_to_the_f32", "exp_nonpositive_f32"]
    assert sorted(names) == sorted(helpers)


@pytest.mark.parametrize(
    ("target", "helpers"),
    [
        ("avx512", {"less_ln2s_f32", "pick_of_32", "fine_power", "scale_f32"}),
        ("scalar", set()),
    ],
)
def test_a_target_replaces_an_algorithm_and_its_parts(target, helpers):
    found = reached(functions.function_table(target), ["exp_nonpositive_f32"])
    assert {each.name for each in found} == {*helpers, "exp_nonpositive_f32"}
