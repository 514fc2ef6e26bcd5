"""The decoder example, on tiny random models, against a plain NumPy decoder."""

import sys

import gguf
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import axisfold as af
from support import ROOT

sys.path.insert(0, str(ROOT / "examples/decoder"))
import llama_ops
from decoder import FORMATS, Decoder, Matrix, ModelError, Vector

KINDS = gguf.GGMLQuantizationType
SCALES = {"Q4_K": slice(0, 4), "Q6_K": slice(208, 210)}  # where a block has its f16 numbers
TOKENS = [3, 0, 36, 3, 17]
ODD = {"width": 35, "hidden": 19, "heads": 6, "groups": 2, "head": 7}


def random_matrix(random, kind, rows, length):
    """Its stored bytes. gguf cannot quantise to the K formats, but any codes are valid."""
    if kind not in SCALES:
        values = random.standard_normal((rows, length), np.float32) * length**-0.5
        return gguf.quantize(values, KINDS[kind])
    size = gguf.GGML_QUANT_SIZES[KINDS[kind]][1]
    blocks = random.integers(0, 256, (rows, length // 256, size), np.uint8)
    scales = blocks[..., SCALES[kind]].view(np.float16)
    scales[...] = random.uniform(0.5, 1, scales.shape) * ([2e-4, 15e-4] if kind == "Q4_K" else 5e-5)
    return blocks.reshape(rows, -1)


class Model:
    """Its matrices take the formats in turn."""

    def __init__(self, kinds, width=64, hidden=96, heads=4, groups=2, head=16, tied=True, layers=2):
        self.heads, self.groups, self.head, self.layers = heads, groups, head, layers
        self.settings = {
            "block_count": layers,
            "context_length": len(TOKENS),
            "embedding_length": width,
            "feed_forward_length": hidden,
            "attention.head_count": heads,
            "attention.head_count_kv": groups,
            "attention.key_length": head,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "rope.freq_base": 100.0,
        }
        shapes = {"token_embd": (37, width)} | ({} if tied else {"output": (37, width)})
        norms = ["output_norm"]
        for layer in (f"blk.{n}." for n in range(layers)):
            norms += [layer + "attn_norm", layer + "ffn_norm"]
            shapes |= {layer + n: (groups * head, width) for n in ("attn_k", "attn_v")}
            shapes |= {layer + n: (hidden, width) for n in ("ffn_gate", "ffn_up")}
            shapes[layer + "attn_q"] = (heads * head, width)
            shapes[layer + "attn_output"] = (width, heads * head)
            shapes[layer + "ffn_down"] = (width, hidden)
        random, self.tensors = np.random.default_rng(0), {}
        for name in norms:
            self.tensors[name + ".weight"] = "F32", np.float32(random.uniform(0.5, 1.5, width))
        for at, (name, shape) in enumerate(shapes.items()):
            kind = kinds[at % len(kinds)]
            self.tensors[name + ".weight"] = kind, random_matrix(random, kind, *shape)

    def write(self, folder, architecture="llama", **options):
        writer = gguf.GGUFWriter(folder / "model.gguf", architecture, **options)
        writer.add_token_list(["a", "bc", "def"])
        writer.add_token_scores([0.0, 1.0, 2.0])
        for name, value in self.settings.items():
            writer.add_key_value(f"llama.{name}", value, gguf.GGUFValueType.get_type(value))
        for name, (kind, stored) in self.tensors.items():
            writer.add_tensor(name, stored, raw_dtype=KINDS[kind])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return folder / "model.gguf"

    def logits(self, tokens):
        """Of the whole text at once, in f64, with no cache."""
        w = {
            name.removesuffix(".weight"): gguf.dequantize(stored, KINDS[kind]).astype(float)
            for name, (kind, stored) in self.tensors.items()
        }
        count, rotated = len(tokens), self.settings.get("rope.dimension_count", self.head)
        end = rotated // 2 * 2
        speeds = 100.0 ** (-np.arange(0, end, 2) / rotated) / w.get("rope_freqs", 1)
        places = np.arange(count) / self.settings.get("rope.scaling.factor", 1)
        turns = np.exp(1j * places[:, None, None] * speeds)

        def norm(x, name):
            return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[name]

        def rope(x):
            turned = (x[..., 0:end:2] + 1j * x[..., 1:end:2]) * turns
            return np.concatenate([turned.real, turned.imag, x[..., end:]], -1)

        x = w["token_embd"][tokens]
        for layer in (f"blk.{n}." for n in range(self.layers)):
            y = norm(x, layer + "attn_norm")
            q, k, v = ((y @ w[f"{layer}attn_{n}"].T).reshape(count, -1, self.head) for n in "qkv")
            k, v = (each.repeat(self.heads // self.groups, 1) for each in (k, v))
            weight = np.tril(np.exp(np.einsum("ihf,jhf->hij", rope(q), rope(k)) / self.head**0.5))
            y = np.einsum("hij,jhf->ihf", weight / weight.sum(-1, keepdims=True), v)
            x = x + y.reshape(count, -1) @ w[layer + "attn_output"].T
            y = norm(x, layer + "ffn_norm")
            gate, up = y @ w[layer + "ffn_gate"].T, y @ w[layer + "ffn_up"].T
            x = x + (gate / (1 + np.exp(-gate)) * up) @ w[layer + "ffn_down"].T
        return norm(x, "output_norm") @ w.get("output", w["token_embd"]).T


def check(model, folder, tolerance, backend="c", tokens=TOKENS):
    decoder, want = Decoder(model.write(folder), backend=backend), model.logits(tokens)
    assert_allclose([decoder.step(token) for token in tokens], want, atol=tolerance * want.std())
    return decoder


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_every_format_in_one_file(backend, tmp_path, monkeypatch):
    model = Model([*FORMATS][::-1], width=256, hidden=512, heads=16, groups=4, tied=False)
    decoder = check(model, tmp_path, 0.1, backend)
    if backend == "c":  # once they are compiled, no call needs the slower path that can copy
        monkeypatch.delattr(af.Op, "_checked_call")
        decoder.reset()
        assert_allclose(decoder.step(3), model.logits([3])[0], atol=0.1)


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_odd_sizes(backend, tmp_path):
    check(Model(["F32", "F16", "BF16"], **ODD), tmp_path, 0.005, backend)


@pytest.mark.parametrize("backend", ["metal-emulator", "cuda-emulator"])
def test_the_gpu_kernels(backend, tmp_path):
    path = Model(["Q4_0", "Q8_0", "F16"], layers=1).write(tmp_path)

    def greedy(backend):
        decoder, tokens = Decoder(path, backend=backend, context=6), [*TOKENS[:2]]
        logits = [decoder.step(token) for token in tokens]
        while len(tokens) < 6:
            tokens.append(int(logits[-1].argmax()))
            logits.append(decoder.step(tokens[-1]))
        return tokens, np.array(logits)

    (got, own), (want, logits) = greedy(backend), greedy("c")
    assert got == want
    assert_allclose(own, logits, atol=0.02 * logits.std())


def test_scaled_rope_on_part_of_a_head_and_an_f16_norm(tmp_path):
    model = Model(["F32"])
    model.settings |= {"rope.dimension_count": 6, "rope.scaling.factor": 2.0}
    model.tensors["rope_freqs.weight"] = "F32", np.float32([1, 0.25, 8])
    model.tensors["output_norm.weight"] = "F16", np.linspace(1, 2, 64, dtype=np.float16)
    check(model, tmp_path, 0.005)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_format_agrees_with_gguf(kind):
    random, x, got = np.random.default_rng(1), Vector(768), np.empty(19, np.float32)
    stored = random_matrix(random, kind, 19, 768)
    matrix, values = Matrix(kind, stored), gguf.dequantize(stored, KINDS[kind])
    assert all(np.shares_memory(field, stored) for field in matrix.fields)
    matrix.read_row(18, x.values)
    assert_allclose(x.values, values[18], atol=1e-7)

    x.codes[:] = random.integers(-127, 128, x.codes.shape)
    x.scales[:] = random.uniform(0, 0.01, x.scales.shape)
    x.values[:] = (x.codes * x.scales[:, None]).ravel()
    matrix.product(x, got)()
    assert_allclose(got, values.astype(float) @ x.values, atol=1e-5)


def test_nothing_gives_zeros():
    codes, scales = llama_ops.quantise(np.zeros((2, 32), np.float32), axis=0)
    assert not codes.any() and not scales.any()
    empty, query = np.empty((2, 0, 16), np.float16), np.ones((2, 1, 16), np.float32)
    assert_array_equal(llama_ops.attention_for(16)(empty, empty, query, axis=1), np.zeros((2, 16)))


def test_a_refused_step_changes_nothing(tmp_path):
    decoder = Decoder(Model(["F32"]).write(tmp_path), backend="numpy", context=1)
    for token in (-1, 37):
        with pytest.raises(ValueError, match=f"token {token} is not in the vocabulary"):
            decoder.step(token)
    first = decoder.step(5)
    with pytest.raises(ValueError, match="context of 1 tokens is full"):
        decoder.step(5)
    decoder.reset()
    assert_array_equal(decoder.step(5), first)


@pytest.mark.parametrize(
    ("settings", "tensors", "options", "cause"),
    [
        ({}, {}, {"architecture": "gemma"}, "architecture is 'gemma'"),
        ({}, {}, {"endianess": gguf.GGUFEndian.BIG}, "big-endian"),
        ({"rope.scaling.type": "yarn"}, {}, {}, "rope scaling is 'yarn'"),
        ({"expert_count": 8}, {}, {}, "mixture of experts"),
        ({"block_count": 3}, {}, {}, "no tensor blk.2.attn_q.weight"),
        ({"feed_forward_length": 32}, {}, {}, r"ffn_gate.weight has the shape \(96, 64\)"),
        ({"attention.head_count": [4, 2]}, {}, {}, "head_count is a list"),
        ({}, {"blk.0.attn_q.bias": ("F32", np.ones(64, np.float32))}, {}, "blk.0.attn_q.bias"),
        ({}, {"output.weight": ("Q5_0", np.zeros((37, 44), np.uint8))}, {}, "weight is Q5_0"),
    ],
)
def test_what_it_lacks_is_refused_by_name(settings, tensors, options, cause, tmp_path):
    model = Model(["F32"])
    model.settings |= settings
    model.tensors |= tensors
    with pytest.raises(ModelError, match=cause):
        Decoder(model.write(tmp_path, **options))


def test_a_truncated_file_is_refused(tmp_path):
    path = Model(["Q4_0"]).write(tmp_path)
    whole = path.read_bytes()
    for size in [0, *range(4, 2000, 37), len(whole) // 2, len(whole) - 32]:
        path.write_bytes(whole[:size])
        with pytest.raises(ModelError, match="truncated" if size else "not a GGUF file"):
            Decoder(path)
