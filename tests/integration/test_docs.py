import re
from pathlib import Path

import pytest

import axisfold as af
from pages import blocks, follow
from support import ROOT, clang, run, write

PAGES = [ROOT / "README.md", *sorted({*ROOT.glob("docs/*.md")} - {ROOT / "docs/pytorch.md"})]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs_and_the_links_lead_somewhere(page, tmp_path, monkeypatch, capsys):
    follow(page, tmp_path, monkeypatch, capsys)


def test_the_metal_example_type_checks(tmp_path):
    write(tmp_path / "Metal/Metal.h", Path(__file__).with_name("metal_stub.h").read_text())
    example = write(tmp_path / "softmax.mm", dict(blocks(ROOT / "docs/metal.md"))["objective-c++"])
    flags = [
        "-fsyntax-only",
        "-Werror",
        "-Wno-objc-root-class",
        "-fobjc-arc",
        "-fobjc-runtime=gnustep-2.0",
    ]
    assert run(clang(), *flags, f"-I{tmp_path}", f"-I{ROOT}/generated/metal", example) == ""


def test_the_op_table_is_complete():
    table = (ROOT / "docs/ops.md").read_text(encoding="utf-8")
    assert set(af.ops.__all__) <= set(re.findall(r"`(\w+)\(x", table))
