"""How large an op may be. Within these, every kernel fits its stack and Metal's buffer slots."""

MAX_NODES = 50_000
MAX_INSIDE = 512  # of an op that is compiled for its sizes of inside
MAX_UNROLLED_INSIDE = 64  # of a custom fold over inside, whose gradient is written out
MAX_TENSORS = 24  # inputs and outputs together
MAX_DIMENSIONS = 12  # of more than one element, in a call that C takes as it is
MAX_SCALARS = 32
MAX_STATE_WIDTH = 16
MAX_FOLDED_VALUES = 64  # state components, over all of an op's folds
MAX_SCANNED_VALUES = 24  # state components, over all of an op's scans
# In an op that folds over inside, of values that vary along it: one state, all folds, all scans.
MAX_BLOCK_STATE_WORDS, MAX_BLOCK_FOLDED_WORDS, MAX_BLOCK_SCANNED_WORDS = 1024, 3072, 256
MAX_TOP_KS = 4
MAX_K = 256
MAX_WINDOW = 1024
MAX_UNIFORMS = 256  # distinct values computed from scalars alone that meet a tensor
MAX_TABLES = 4
MAX_TABLE_ENTRIES = 1024
MAX_TABLE_BYTES = 16_384
MAX_CONSTANTS = 4096  # in one table
MAX_UNROLL = 16


def table_room(has_top_k: bool) -> int:
    """Tables share the stack with a top-k's working memory."""
    return MAX_TABLE_BYTES // (2 if has_top_k else 1)
