"""A seeded request to a language model gets the same tokens alone and in a batch.

It needs `transformers`, and downloads DistilGPT-2 (350 MB). The last bits of a model's logits
may depend on the batch, so each request runs through the model alone, and only sampling is batched.
"""

from typing import NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import upsweep as up

MODEL = "distilbert/distilgpt2"
STEPS = 20


class Request(NamedTuple):
    prompt: str
    seed: int
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0


REQUESTS = [
    Request("The quickest way to sort a million numbers is", 1, top_k=50, top_p=0.9),
    Request("Once upon a time", 2, temperature=0.8, top_p=0.95),
    Request("Once upon a time", 3, temperature=1.2, min_p=0.1),
    Request("The capital of France is", 4, temperature=0.0),
]


@torch.no_grad()
def generate(model, tokenizer, requests):
    prompts, seeds, temperature, top_k, top_p, min_p = map(list, zip(*requests, strict=True))
    texts = [tokenizer.encode(prompt) for prompt in prompts]
    seeds = torch.tensor(seeds, device=model.device)
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    options = {name: torch.tensor(each, device=model.device) for name, each in options.items()}
    for step in range(STEPS):
        inputs = (torch.tensor([text], device=model.device) for text in texts)
        logits = torch.cat([model(text).logits[:, -1] for text in inputs])
        tokens = up.sample(logits, seed=seeds << 32 | step, **options)
        for text, token in zip(texts, tokens.tolist(), strict=True):
            text.append(token)
    return texts


def main(device):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).to(device)
    for request, text in zip(REQUESTS, generate(model, tokenizer, REQUESTS), strict=True):
        assert generate(model, tokenizer, [request]) == [text]
        print(f"Seed {request.seed}, alone and in the batch: {tokenizer.decode(text)!r}")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
