"""Fetches SmolLM2-135M-Instruct, converts it to GGUF, and answers a prompt with the decoder."""

import argparse
import json
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (it gives NumPy the bf16 that the weights are stored in)
import numpy as np
from decoder import Decoder
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from tokenizers import Tokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
END_OF_TURN = "<|im_end|>"


def paired(weight: np.ndarray, heads: int) -> np.ndarray:
    """transformers' rope pairs the two halves of a head; GGUF's pairs neighbours."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def converted(kind: str, folder: Path = Path("build/decoder")) -> Path:
    """The file has no vocabulary, as the tokenizer is used apart from it."""
    path = folder / f"smollm2-135m-{kind.lower()}.gguf"
    if path.exists():
        return path
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    folder.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as weights:
        for source in weights.keys():  # noqa: SIM118  (it is not a dict)
            name = names.get_name(source, try_suffixes=[".weight"])
            weight = weights.get_tensor(source).astype(np.float32)
            if (role := name.split(".")[-2]) in heads:
                weight = paired(weight, heads[role])
            stored = gguf.GGMLQuantizationType[kind if weight.ndim == 2 else "F32"]
            writer.add_tensor(name, gguf.quantize(weight, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return unfinished.replace(path)


def load_tokenizer() -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))


def chat(prompt: str) -> str:
    return f"<|im_start|>user\n{prompt}{END_OF_TURN}\n<|im_start|>assistant\n"


def greedy(decoder: Decoder, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest tokens, until the context is full."""
    *earlier, token = prompt
    for each in earlier:
        decoder.step(each)
    while decoder.position < decoder.context:
        token = int(decoder.step(token).argmax())
        yield token


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--format", default="Q8_0", choices=["F32", "F16", "BF16", "Q8_0", "Q4_0"])
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()

    tokenizer, decoder = load_tokenizer(), Decoder(converted(args.format), args.threads)
    answer, times = [], []
    for token in greedy(decoder, tokenizer.encode(chat(args.prompt)).ids):
        answer.append(token)
        times.append(time.perf_counter())
        if len(answer) >= args.tokens or token == tokenizer.token_to_id(END_OF_TURN):
            break
    print(f"{args.prompt}\n\n{tokenizer.decode(answer)}\n")
    if len(times) > 1:
        print(f"{args.format}: {1 / statistics.median(np.diff(times)):.0f} tokens a second")


if __name__ == "__main__":
    main()
