"""Picks the share of a large set of tests that this commit runs."""

import os
import subprocess
import zlib
from functools import cache

from axisfold.building.cache import generator_digest
from support import ROOT, tool


def current_seed(checkout=ROOT):
    """$AXISFOLD_TEST_SEED, or the commit's. A copy with no history goes by its sources."""
    if pinned := os.environ.get("AXISFOLD_TEST_SEED"):
        return int(pinned)
    command = [tool("git"), "-C", checkout, "rev-parse", "HEAD"]
    commit = subprocess.run(command, capture_output=True, text=True).stdout
    return zlib.crc32((commit or generator_digest()).encode())


this_runs_seed = cache(current_seed)


def share_of(choices, shares):
    """One in so many of these, by turns."""
    return [*choices][this_runs_seed() % shares :: shares]


def one_of(choices, name, seed):
    """Successive seeds go through all the choices, and each name starts at its own."""
    return choices[(seed + zlib.crc32(name.encode())) % len(choices)]
