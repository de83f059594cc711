"""Makes checkpoints for the example server, runs it, and judges it. Its tests use this too."""

import http.client
import json
import os
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

PROGRAM = Path(os.environ.get("ONCEJIT_SERVER", Path(__file__).parents[2] / "build/example_server"))


def llama3_rope(factor: float, first_context: int) -> dict[str, Any]:
    return {
        "rope_type": "llama3",
        "rope_theta": 500_000.0,
        "factor": factor,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": first_context,
    }


SMALL = {
    "num_hidden_layers": 2,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 301,
    "max_position_embeddings": 131_072,
    "eos_token_id": None,
}


def save_checkpoint(
    folder: Path,
    family: str,
    shape: dict[str, Any],
    *,
    dtype: torch.dtype = torch.bfloat16,
    device: str = "cpu",
    shard_size: str = "50GB",
) -> Path:
    """Seeded weights that keep each layer's output near 1, and norms that are not 1, so every part counts."""
    config = AutoConfig.for_model(family, initializer_range=shape["hidden_size"] ** -0.5, **shape)
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    for name, weight in model.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    model.save_pretrained(folder, max_shard_size=shard_size)
    return folder


@dataclass
class Server:
    process: subprocess.Popen[str]
    host: str
    port: int

    def connect(self) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection(self.host, self.port, timeout=600))

    def generate(self, **request: Any) -> dict[str, Any]:
        with self.connect() as connection:
            return generate(connection, request)

    def metrics(self) -> Counter[str]:
        """Each metric, summed over its labels."""
        with self.connect() as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        sums: Counter[str] = Counter()
        for series, value in (line.rsplit(" ", 1) for line in lines if not line.startswith("#")):
            sums[series.partition("{")[0]] += json.loads(value)
        return sums


def post(connection: http.client.HTTPConnection, body: Any, **headers: str) -> tuple[int, dict[str, Any]]:
    connection.request(
        "POST", "/generate", body, {name.replace("_", "-"): text for name, text in headers.items()}
    )
    response = connection.getresponse()
    return response.status, json.load(response)


def generate(connection: http.client.HTTPConnection, request: dict[str, Any]) -> dict[str, Any]:
    status, answer = post(connection, json.dumps(request).encode())
    if status != 200:
        raise RuntimeError(f"the server answered {status}: {answer['error']}")
    return answer


def environment(device: str, cache_dir: Path) -> dict[str, str]:
    return os.environ | {
        "ONCEJIT_EMULATE": "32" if device == "cpu" else "0",
        "ONCEJIT_CACHE_DIR": str(cache_dir),
    }


@contextmanager
def serving(checkpoint: Path, device: str, cache_dir: Path, **options: int | str) -> Iterator[Server]:
    """The server on a free port, once it is warm."""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = [str(PROGRAM), str(checkpoint), "--port=0", *flags]
    with subprocess.Popen(
        command, env=environment(device, cache_dir), stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            greeting = process.stdout.readline()
            if not greeting:
                raise RuntimeError(f"the server ended with status {process.wait()}")
            host, port = greeting.rpartition("http://")[2].split(":")
            yield Server(process, host, int(port))
        finally:
            process.kill()


@torch.inference_mode()
def logit_errors(
    server: Server, checkpoint: Path, device: str, prompts: Sequence[list[int]]
) -> list[tuple[float, float]]:
    """For each prompt, the relative error of the server's logits over 8 tokens, and that of transformers in the
    checkpoint's dtype. Both are judged against transformers in float64, on the tokens that the server picked."""
    exact, rounded = (
        AutoModelForCausalLM.from_pretrained(checkpoint, dtype=dtype).to(device)
        for dtype in (torch.float64, "auto")
    )
    errors = []
    for prompt in prompts:
        answer = server.generate(tokens=prompt, max_tokens=8, stop=[], logits=True)
        ours = torch.tensor(answer["logits"], device=device)
        if answer["tokens"] != ours.argmax(-1).tolist():
            raise RuntimeError("the server's tokens are not those of its largest logits")
        tokens = torch.tensor([prompt + answer["tokens"][:-1]], device=device)
        true, theirs = (model(tokens, logits_to_keep=8).logits[0] for model in (exact, rounded))
        errors.append(
            (float((ours - true).norm() / true.norm()), float((theirs - true).norm() / true.norm()))
        )
    return errors
