"""Decodes a GGUF file of the `llama` architecture, a token at a time, with declared ops.

A token takes hundreds of short calls, so they are prepared once, as a list.
"""

import math
import mmap
import operator
import os
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import gguf
import llama_ops as ops
import ml_dtypes
import numpy as np

import axisfold as af

Array = np.ndarray
Call = Callable[[], object]

BLOCK = 32  # values of a quantised vector that share a scale
WIDEST_HEAD = 512


class ModelError(ValueError):
    """The file is damaged, or holds something that this decoder lacks."""


# Weight formats. Every view has the dimensions (rows, the axis's, inside), and none is a copy.


def q8_0_fields(stored: Array) -> list[Array]:
    blocks = stored.view([("d", "f2", (1,)), ("w", "i1", 32)])
    return [blocks["w"], blocks["d"]]


def q4_0_fields(stored: Array) -> list[Array]:
    blocks = stored.view([("d", "f2", (1,)), ("w", "u1", 16)])
    return [blocks["w"], blocks["d"]]


def q4_k_fields(stored: Array) -> list[Array]:
    halves = [(name, "f2", (1, 1, 1)) for name in ("d", "dmin")]
    packed = [(name, "u2", (1, 2, 1)) for name in ("scales", "offsets", "rest")]
    blocks = stored.view([*halves, *packed, ("w", "u1", (2, 2, 32))])
    return [blocks[name] for name in ("w", "d", "dmin", "scales", "offsets", "rest")]


def q6_k_fields(stored: Array) -> list[Array]:
    codes = [("w", "u1", (2, 2, 2, 16)), ("tops", "u1", (2, 1, 2, 16))]
    blocks = stored.view([*codes, ("scales", "i1", (2, 2, 2, 2, 1)), ("d", "f2", (1, 1, 1, 1))])
    return [blocks["w"], blocks["tops"], blocks["d"], *np.moveaxis(blocks["scales"], 3, 0)]


def cut(vector: Array, *shape: int, nibble: int | None = None) -> list[Array]:
    """In blocks of this shape. Its dimension `nibble` says which half of a byte meets a value."""
    blocks = vector.reshape(1, -1, *shape)
    return [blocks] if nibble is None else list(np.moveaxis(blocks, 2 + nibble, 0))


class Format(NamedTuple):
    product: af.Op
    values: af.Op
    fields: Callable[[Array], list[Array]]
    axis: tuple[int, ...] = (1,)
    cut_values: Callable[[Array], list[Array]] = cut
    cut_scales: Callable[[Array], list[Array]] | None = None  # None if it reads a vector as f32


FORMATS = {
    "F32": Format(ops.float_product, ops.float_values, lambda w: [w]),
    "F16": Format(ops.float_product, ops.float_values, lambda w: [w]),
    "BF16": Format(ops.float_product, ops.float_values, lambda w: [w.view(ml_dtypes.bfloat16)]),
    "Q8_0": Format(
        ops.q8_0_product,
        ops.q8_0_values,
        q8_0_fields,
        cut_values=lambda x: cut(x, 32),
        cut_scales=lambda dx: cut(dx, 1),
    ),
    "Q4_0": Format(
        ops.q4_0_product,
        ops.q4_0_values,
        q4_0_fields,
        cut_values=lambda x: cut(x, 2, 16, nibble=0),
        cut_scales=lambda dx: cut(dx, 1),
    ),
    "Q4_K": Format(
        ops.q4_k_product,
        ops.q4_k_values,
        q4_k_fields,
        axis=(1, 2, 3),
        cut_values=lambda x: cut(x, 2, 2, 2, 32, nibble=2),
        cut_scales=lambda dx: cut(dx, 2, 2, 2, 1, nibble=2),
    ),
    "Q6_K": Format(
        ops.q6_k_product,
        ops.q6_k_values,
        q6_k_fields,
        axis=(1, 2, 3, 4),
        cut_values=lambda x: cut(x, 2, 2, 2, 2, 16, nibble=1),
        cut_scales=lambda dx: cut(dx, 2, 2, 2, 1, 1, nibble=1),
    ),
}


class Vector:
    """What products read: f32 values, and their quantised blocks."""

    def __init__(self, length: int) -> None:
        self.values = np.zeros(length, np.float32)
        self.codes = np.zeros((length // BLOCK, BLOCK), np.int8)
        self.scales = np.zeros(length // BLOCK, np.float32)


class Matrix:
    def __init__(self, kind: str, stored: Array) -> None:
        self.format = FORMATS[kind]
        self.fields = self.format.fields(stored)
        self.is_quantised = self.format.cut_scales is not None

    def product(self, x: Vector, out: Array, **options: Any) -> Call:
        form = self.format
        if form.cut_scales:
            vector = [*form.cut_values(x.codes), *form.cut_scales(x.scales)]
        else:
            vector = form.cut_values(x.values)
        return form.product.prepare(*self.fields, *vector, axis=form.axis, out=out, **options)

    def read_row(self, row: int, out: Array, **options: Any) -> None:
        form, fields = self.format, [field[row : row + 1] for field in self.fields]
        parts = form.cut_values(out)  # as `out=`, parts that interleave would count as overlapping
        values = form.values(*fields, axis=form.axis, **options)
        for part, own in zip(parts, values if len(parts) > 1 else [values], strict=True):
            part[...] = own


class ModelFile(gguf.GGUFReader):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path
        with open(path, "rb") as file:
            if file.read(4) != b"GGUF":
                raise self.error("it is not a GGUF file")
        try:
            super().__init__(path)
        except (ValueError, IndexError, KeyError, OverflowError, struct.error) as error:
            raise self.error(f"it is truncated or damaged ({error})") from None
        if self.endianess != gguf.GGUFEndian.LITTLE:
            raise self.error("it is big-endian; convert it with gguf-convert-endian")
        name = self.get_field("general.architecture")
        if (name := name and name.contents()) != "llama":
            raise self.error(f"its architecture is {name!r}, and only 'llama' is supported")
        self.unread = {tensor.name: tensor for tensor in self.tensors}

    def _get_field_parts(self, start: int, kind: int) -> Any:
        """Skips arrays. The package would keep NumPy objects for every word of a vocabulary."""
        if kind != gguf.GGUFValueType.ARRAY or self.byte_order != "I":
            return super()._get_field_parts(start, kind)
        entry, count = struct.unpack_from("<IQ", self.data, start)
        end = start + 12
        if entry in self.gguf_scalar_to_np:
            end += count * np.dtype(self.gguf_scalar_to_np[entry]).itemsize
        elif entry == gguf.GGUFValueType.STRING:
            for _ in range(count):
                end += 8 + struct.unpack_from("<Q", self.data, end)[0]
        else:
            return super()._get_field_parts(start, kind)
        return end - start, [], [], [gguf.GGUFValueType.ARRAY]

    def error(self, why: str) -> ModelError:
        return ModelError(f"cannot decode {self.path}: {why}")

    def setting(self, name: str, default: Any = None) -> Any:
        field = self.get_field(f"llama.{name}")
        if field is None and default is None:
            raise self.error(f"it has no llama.{name}")
        if field and field.types[0] == gguf.GGUFValueType.ARRAY:
            raise self.error(f"llama.{name} is a list, and only one value is supported")
        return field.contents() if field else default

    def size(self, name: str, default: int | None = None) -> int:
        if not isinstance(size := self.setting(name, default), int) or size < 1:
            raise self.error(f"llama.{name} is {size!r}, not a positive integer")
        return size

    def matrix(self, name: str, rows: int | None, length: int) -> Matrix:
        if (tensor := self.unread.pop(f"{name}.weight", None)) is None:
            raise self.error(f"it has no tensor {name}.weight")
        if (kind := tensor.tensor_type.name) not in FORMATS:
            raise self.error(f"{tensor.name} is {kind}; the formats are {', '.join(FORMATS)}")
        found = (math.prod(tensor.shape[1:].tolist()), int(tensor.shape[0]))
        if found != (wanted := (rows or found[0], length)):
            raise self.error(f"{tensor.name} has the shape {found}, where {wanted} is expected")
        return Matrix(kind, np.asarray(tensor.data).reshape(found[0], -1))


def untouched_zeros(*shape: int) -> Array:
    """In f16. NumPy would ask for huge pages, and one position would then touch the whole cache."""
    memory = mmap.mmap(-1, 2 * math.prod(shape), access=mmap.ACCESS_COPY)
    if os.path.exists("/sys/kernel/mm/transparent_hugepage"):
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, np.float16).reshape(shape)


def with_neighbours(*shape: int) -> list[Array]:
    """A buffer, and views of it that start one place earlier and one later."""
    padded = np.zeros(math.prod(shape) + 2, np.float32)
    return [view.reshape(shape) for view in (padded[1:-1], padded[:-2], padded[2:])]


class Decoder:
    """`context` is how many tokens the cache has room for; by default, the model's own limit."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        threads: int | None = None,
        backend: str = "c",
        context: int | None = None,
    ) -> None:
        if context is not None and context < 1:
            raise ValueError(f"context must be at least 1, not {context}")
        self._file = file = ModelFile(path)
        self._options: dict[str, Any] = {"threads": threads, "backend": backend}
        self.context = context or file.size("context_length")
        self.position = 0

        self._width = width = file.size("embedding_length")
        heads = file.size("attention.head_count")
        groups = file.size("attention.head_count_kv", heads)
        head = file.size("attention.key_length", width // heads)
        if heads % groups:
            raise file.error(f"its {heads} heads cannot share {groups} key heads evenly")
        if head > WIDEST_HEAD:
            raise file.error(f"its heads are {head} wide, and the most is {WIDEST_HEAD}")
        if file.setting("expert_count", 0):
            raise file.error("it is a mixture of experts, which is not supported")
        self._eps = file.setting("attention.layer_norm_rms_epsilon")

        # A block leaves its result in `change`, and the next norm adds that to `stream`.
        self._stream, self._change = np.zeros((2, width), np.float32)
        self._normed, self._attended = Vector(width), Vector(heads * head)
        self._hidden = Vector(file.size("feed_forward_length"))
        self._gate, self._up = np.zeros((2, len(self._hidden.values)), np.float32)
        self._query = with_neighbours(groups, heads // groups, 1, head)
        self._entry = with_neighbours(2, groups, 1, head)  # the new keys, and the new values
        self._prepare_rope(head)

        self._embedding = file.matrix("token_embd", None, width)
        self.vocabulary = len(self._embedding.fields[0])
        self._logits = np.zeros(self.vocabulary, np.float32)
        self._calls: list[Call] = []
        for layer in range(file.size("block_count")):
            self._add_attention(f"blk.{layer}.", untouched_zeros(2, groups, 1, self.context, head))
            self._add_feed_forward(f"blk.{layer}.")
        output = self._embedding
        if "output.weight" in file.unread:
            output = file.matrix("output", self.vocabulary, width)
        self._add_normed_products("output_norm", [(output, self._logits)])
        if file.unread:
            raise file.error(f"its tensor {next(iter(file.unread))} is not supported")

    def step(self, token: int) -> Array:
        """Takes the next token, and returns the logits of the one after it."""
        if not 0 <= (token := operator.index(token)) < self.vocabulary:
            raise ValueError(f"token {token} is not in the vocabulary, 0 to {self.vocabulary - 1}")
        if self.position >= self.context:
            raise ValueError(f"the context of {self.context} tokens is full; call reset()")
        self._stream.fill(0)
        self._embedding.read_row(token, self._change, **self._options)
        self._find_angles(position=self.position / self._stretch)
        for call in self._calls:
            call()
        self.position += 1
        return self._logits.copy()

    def reset(self) -> None:
        """Starts a new text."""
        self.position = 0

    def _add(self, op: af.Op, *arguments: Any, **named: Any) -> None:
        self._calls.append(op.prepare(*arguments, **named, **self._options))

    def _bind(self, op: af.Op, *arguments: Any, **named: Any) -> Callable[..., object]:
        return partial(op, *arguments, **named, **self._options)

    def _floats(self, name: str, length: int) -> Array:
        matrix = self._file.matrix(name, 1, length)
        if matrix.fields[0].dtype == np.float32:
            return matrix.fields[0][0]
        values = np.empty(length, np.float32)
        matrix.read_row(0, values, **self._options)
        return values

    def _prepare_rope(self, head: int) -> None:
        file = self._file
        scaling = file.setting("rope.scaling.type", "linear")
        if scaling not in ("none", "linear"):
            raise file.error(f"its rope scaling is {scaling!r}; only 'linear' is supported")
        if file.setting("rope.scaling.attn_factor", 1) != 1:
            raise file.error("llama.rope.scaling.attn_factor is not supported")
        stretch = file.setting("rope.scaling.factor", file.setting("rope.scale_linear", 1))
        self._stretch = stretch if stretch and scaling == "linear" else 1
        rotated = file.size("rope.dimension_count", head)
        if rotated > head:
            raise file.error(f"its rope turns {rotated} features, in heads of {head}")

        # Values have a row that never turns, so that one call converts both them and the keys.
        slowdown, pairs = np.full((2, 1, 1, head), np.inf, np.float32), rotated // 2
        has_factors = "rope_freqs.weight" in file.unread
        factors = self._floats("rope_freqs", pairs).repeat(2) if has_factors else 1
        slowdown[0, ..., : 2 * pairs] = factors
        self._angles = (np.empty_like(slowdown), np.empty_like(slowdown))
        base = file.setting("rope.freq_base", 1e4)
        self._find_angles = self._bind(
            ops.rope_angles, slowdown, base=base, rotated=rotated, out=self._angles
        )

    def _add_products(self, x: Vector, products: Sequence[tuple[Matrix, Array]]) -> None:
        self._calls += [w.product(x, out, **self._options) for w, out in products]

    def _add_normed_products(self, norm: str, products: Sequence[tuple[Matrix, Array]]) -> None:
        x, gamma = self._normed, self._floats(norm, self._width)
        op, shape, quantised = ops.add_norm, (-1,), ()
        if any(w.is_quantised for w, _ in products):
            op, shape, quantised = ops.add_norm_quantise, (-1, BLOCK), (x.codes, x.scales)
        stream, change, gamma, normed = (
            v.reshape(shape) for v in (self._stream, self._change, gamma, x.values)
        )
        out = (stream, normed, *quantised)
        self._add(op, stream, change, gamma, self._eps, axis=0, out=out)
        self._add_products(x, products)

    def _add_attention(self, layer: str, cache: Array) -> None:
        query, x = self._query[0], self._attended
        outs = {"attn_q": query, "attn_k": self._entry[0][0], "attn_v": self._entry[0][1]}
        products = [
            (self._file.matrix(layer + name, out.size, self._width), out.reshape(-1))
            for name, out in outs.items()
        ]
        self._add_normed_products(layer + "attn_norm", products)

        turned, entry = np.empty_like(query), np.empty_like(self._entry[0], np.float16)
        self._add(ops.rope, *self._query, *(angle[:1] for angle in self._angles), out=turned)
        self._add(ops.rope_to_cache, *self._entry, *self._angles, out=entry)
        attention, (keys, values) = ops.attention_for(query.shape[-1]), cache
        attend = self._bind(attention, axis=2, out=x.values.reshape(*query.shape[:2], -1))

        def store_and_attend() -> None:
            live = self.position + 1
            cache[..., self.position, :] = entry
            attend(keys[:, :, :live], values[:, :, :live], turned)

        self._calls.append(store_and_attend)
        output = self._file.matrix(layer + "attn_output", self._width, query.size)
        if output.is_quantised:
            blocks = x.values.reshape(-1, BLOCK)
            self._add(ops.quantise, blocks, axis=0, out=(x.codes, x.scales))
        self._add_products(x, [(output, self._change)])

    def _add_feed_forward(self, layer: str) -> None:
        x, matrix = self._hidden, self._file.matrix
        outs = {"ffn_gate": self._gate, "ffn_up": self._up}
        products = [(matrix(layer + n, out.size, self._width), out) for n, out in outs.items()]
        self._add_normed_products(layer + "ffn_norm", products)
        down = matrix(layer + "ffn_down", self._width, x.values.size)
        if down.is_quantised:
            gate, up, hidden = (v.reshape(-1, BLOCK) for v in (self._gate, self._up, x.values))
            self._add(ops.swiglu_quantise, gate, up, axis=0, out=(hidden, x.codes, x.scales))
        else:
            self._add(ops.swiglu, self._gate, self._up, out=x.values)
        self._add_products(x, [(down, self._change)])
