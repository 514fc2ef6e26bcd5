import runpy

import axisfold as af
from pages import follow
from support import ROOT, library


def test_the_manuals_page(tmp_path, monkeypatch, capsys):
    library("torch"), library("jax"), library("xarray")
    follow(ROOT / "docs/pytorch.md", tmp_path, monkeypatch, capsys)


def test_pandas_gets_a_float_column():
    table = library("pandas").DataFrame({"town": ["a", "b", "a"], "rain": [1.0, 2, 4]})
    totals = table.groupby("town")["rain"].agg(af.ops.sum)
    assert (totals.dtype, totals.tolist()) == ("float64", [5, 2])


def test_the_example_keeps_a_models_meaning():
    torch, transformers = library("torch"), library("transformers")
    example = runpy.run_path(str(ROOT / "examples/distilgpt2.py"))
    torch.manual_seed(0)
    sizes = transformers.GPT2Config(
        vocab_size=50,
        n_embd=32,
        n_layer=2,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
        initializer_range=0.3,
    )
    original, ids = transformers.GPT2LMHeadModel(sizes).eval(), torch.randint(1, 50, (1, 24))
    models = original, example["with_declared_ops"](original)
    for phase in ("prefill", "decoding", "training_step"):
        torch.testing.assert_close(*(example[phase](m, ids) for m in models), atol=1e-4, rtol=1e-4)
