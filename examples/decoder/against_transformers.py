"""Checks that the decoder's greedy tokens, in F16, are those of transformers, in f32."""

from itertools import islice

import torch
from decoder import Decoder
from smollm import MODEL, chat, converted, greedy, load_tokenizer
from transformers import AutoModelForCausalLM

PROMPTS = [chat("Why is the sky blue?"), "def fibonacci(n):", "The history of Rome begins"]
TOKENS = 32

if __name__ == "__main__":
    tokenizer, decoder = load_tokenizer(), Decoder(converted("F16"))
    model = AutoModelForCausalLM.from_pretrained(MODEL).float()
    for prompt in PROMPTS:
        given = tokenizer.encode(prompt).ids
        whole = model.generate(torch.tensor([given]), max_new_tokens=TOKENS, do_sample=False)
        theirs = whole[0, len(given) :].tolist()
        decoder.reset()
        ours = list(islice(greedy(decoder, given), len(theirs)))
        if ours != theirs:
            raise SystemExit(f"{tokenizer.decode(ours)!r} is not {tokenizer.decode(theirs)!r}")
        print(f"{len(ours)} tokens agree: {tokenizer.decode(ours)!r}")
