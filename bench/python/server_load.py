"""Checks the example server's logits on a seeded checkpoint of Llama 3.2 1B's shape, and then loads it."""

import argparse
import json
import queue
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy
import torch
from served import SMALL, Server, generate, llama3_rope, logit_errors, save_checkpoint, serving

LLAMA_1B = {
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "vocab_size": 128_256,
    "max_position_embeddings": 131_072,
    "rms_norm_eps": 1e-5,
}


@dataclass
class Size:
    shape: dict[str, Any]
    requests: int
    clients: int
    longest_prompt: int
    longest_answer: int
    prompt_chunk: int


SIZES = {"1b": Size(LLAMA_1B, 10_000, 64, 512, 128, 512), "small": Size(SMALL, 100, 8, 40, 12, 16)}


def load(server: Server, requests: list[dict[str, Any]], clients: int) -> list[dict[str, Any]]:
    """Each client has one connection, and sends its next request when it has its answer."""
    pending: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
    for request in [*requests, *[None] * clients]:
        pending.put(request)

    def client(_: int) -> list[dict[str, Any]]:
        answers = []
        with server.connect() as connection:
            while request := pending.get():
                start = time.perf_counter()
                answers.append(generate(connection, request) | {"seconds": time.perf_counter() - start})
        return answers

    with ThreadPoolExecutor(clients) as pool:
        return [answer for answers in pool.map(client, range(clients)) for answer in answers]


def percentiles(name: str, milliseconds: list[float]) -> dict[str, float]:
    return {f"{name}_p{rank}_ms": round(float(numpy.percentile(milliseconds, rank)), 3) for rank in (50, 99)}


def measure(size: Size, device: str, folder: Path) -> dict[str, Any]:
    shape = size.shape | {"tie_word_embeddings": True, "rope_parameters": llama3_rope(32.0, 8192)}
    checkpoint = save_checkpoint(folder / "checkpoint", "llama", shape, device=device)
    generator = random.Random(0)

    def prompt(length: int) -> list[int]:
        return generator.choices(range(shape["vocab_size"]), k=length)

    requests = [
        {
            "tokens": prompt(generator.randint(1, size.longest_prompt)),
            "max_tokens": generator.randint(1, size.longest_answer),
            "stop": [],
        }
        for _ in range(size.requests)
    ]
    launched = time.perf_counter()
    with serving(
        checkpoint, device, folder / "cache", max_batch=size.clients, prompt_chunk=size.prompt_chunk
    ) as server:
        start_seconds = time.perf_counter() - launched
        warm = server.metrics()
        lengths = (1, 17, size.prompt_chunk, 2 * size.prompt_chunk + 5)
        errors = logit_errors(server, checkpoint, device, [prompt(length) for length in lengths])
        before, start = server.metrics(), time.perf_counter()
        answers = load(server, requests, size.clients)
        seconds, after = time.perf_counter() - start, server.metrics()

    done = after - before
    return {
        "device": torch.cuda.get_device_name() if device == "cuda" else "the emulator",
        "start_seconds": round(start_seconds, 2),
        "logit_errors": [round(ours, 5) for ours, _ in errors],
        "logit_errors_of_transformers": [round(theirs, 5) for _, theirs in errors],
        "logits_agree": all(ours <= 2 * theirs for ours, theirs in errors),
        "compiles_in_warm_up": warm["oncejit_compiles_total"],
        "compiles_after_warm_up": (after - warm)["oncejit_compiles_total"],
        "requests": len(answers),
        "clients": size.clients,
        "seconds": round(seconds, 2),
        "steps": done["server_steps_total"],
        "prompt_tokens_per_second": round(done["server_prompt_tokens_total"] / seconds),
        "generated_tokens_per_second": round(sum(len(each["tokens"]) for each in answers) / seconds),
        **percentiles("first_token", [each["microseconds"][0] / 1e3 for each in answers]),
        **percentiles(
            "token", [(b - a) / 1e3 for each in answers for a, b in pairwise(each["microseconds"])]
        ),
        **percentiles("request_per_token", [1e3 * each["seconds"] / len(each["tokens"]) for each in answers]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="1b", help="small also runs on the emulator")
    parser.add_argument("--requests", type=int)
    parser.add_argument("--clients", type=int)
    options = parser.parse_args()
    size = SIZES[options.size]
    size.requests, size.clients = options.requests or size.requests, options.clients or size.clients
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and options.size != "small":
        parser.error("this size needs an NVIDIA GPU; without one, give --size small")
    with tempfile.TemporaryDirectory() as folder:
        figures = measure(size, device, Path(folder))
    print(json.dumps(figures, indent=2))
    sys.exit(0 if figures["logits_agree"] and figures["compiles_after_warm_up"] == 0 else 1)


if __name__ == "__main__":
    main()
