"""Trains a 1.2B Llama over changing shapes, twice over the same 25 batches, each way in a process with empty caches."""

import argparse
import json
import random
import time

import torch
from timing import from_cold, show

WAYS = ["transformers", "Liger", "Liger, fused loss", "oncejit"]


def make_model() -> torch.nn.Module:
    from transformers import AutoModelForCausalLM, LlamaConfig  # slow, and the first process needs none

    config = LlamaConfig(
        num_hidden_layers=16,
        hidden_size=2048,
        intermediate_size=8192,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=128256,
        tie_word_embeddings=True,
        use_cache=False,
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation="sdpa"
        ).train()


def train(way: str, profile: bool) -> dict[str, float]:
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for every shape
    model = make_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    random.seed(0)
    batches = [
        torch.randint(128256, (random.randint(2, 12), random.randint(64, 768)), device="cuda")
        for _ in range(25)
    ]
    if way == "oncejit":
        from oncejit.hf import patch
    elif way.startswith("Liger"):
        from liger_kernel.transformers import apply_liger_kernel_to_llama

    def one_pass(first: bool) -> tuple[float, float]:
        torch.cuda.synchronize()
        start = time.perf_counter()
        if first and way == "oncejit":  # patching compiles, so it is part of the first pass
            patch(model)
        elif first and way.startswith("Liger"):
            apply_liger_kernel_to_llama(
                model=model, cross_entropy=way == "Liger", fused_linear_cross_entropy=way != "Liger"
            )
        for batch in batches:
            loss = model(input_ids=batch, labels=batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return loss.item(), time.perf_counter() - start

    first_loss, first = one_pass(True)
    last_loss, second = one_pass(False)
    if profile:
        with torch.profiler.profile() as profiler:
            one_pass(False)
        print(
            profiler.key_averages().table(
                sort_by="self_device_time_total", row_limit=45, max_name_column_width=70
            )
        )
    return {
        "first pass, s": first,
        "tokens/s": sum(batch.numel() for batch in batches) / second,
        "peak GiB": torch.cuda.max_memory_allocated() / 2**30,
        "loss after one pass": first_loss,
        "after two": last_loss,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--way", choices=WAYS, help="train only this way, in this process")
    parser.add_argument("--profile", action="store_true", help="with --way, profile a third pass")
    options = parser.parse_args()
    if options.way:
        print(json.dumps(train(options.way, options.profile)))
        return
    for way in WAYS:
        show(way, from_cold("--way", way))


if __name__ == "__main__":
    main()
