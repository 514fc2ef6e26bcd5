"""Follows each page in an empty folder.

A block that starts with a file's name in a comment is saved. Other `python` blocks and all `sh`
blocks are run, and a `text` block is what the one before it prints. `bash` blocks are not run.
"""

import os
import re
from pathlib import Path

from support import AXISFOLD, run


def blocks(page):
    return re.findall(r"^```(\S+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def follow(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(AXISFOLD.parent), prepend=os.pathsep)
    names, printed = {"__name__": "page"}, ""
    for language, code in blocks(page):
        if file := re.match(r"(?:#|//) (\w+\.\w+|Makefile)\b", code):
            Path(file[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, names)
            printed = capsys.readouterr().out
        elif language == "sh":
            printed = run("sh", "-ec", code)
        elif language == "text":
            assert code in printed
    for link in re.findall(r"\]\(([^)#]+)[)#]", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists()
