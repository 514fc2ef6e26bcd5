import pytest

import axisfold as af
from support import generate


@af.op()
def shares(x):
    top = af.max(x)
    e = af.exp(x - top)
    count = af.sum(af.where(x > 0, 1.0, 0.0))
    return af.cast(e / af.sum(e) * count, "u8")


@pytest.mark.parametrize("language", ["c", "metal", "cuda"])
def test_values_keep_their_names_and_constants_are_explained(language):
    code = shares.source(language).partition('"u8")')[2]
    for word in (" e_ = ", "top_ = ", "a.count_", "Saturates at the limits of u8"):
        assert word in code
    assert language != "c" or "NaN if the line" in code  # a GPU's maximum keeps a NaN by itself


def test_one_file_names_the_version(tmp_path):
    generate("axisfold.ops", tmp_path, "--ops", "sum", "--dtypes", "f32")
    naming = [f.name for f in tmp_path.glob("*/*") if f"axisfold {af.__version__}" in f.read_text()]
    assert naming == ["af.h"]
