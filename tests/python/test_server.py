import codecs
import gzip
import json
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
import torch
from safetensors.torch import load_file, save_file
from served import (
    PROGRAM,
    SMALL,
    Server,
    environment,
    llama3_rope,
    logit_errors,
    post,
    save_checkpoint,
    serving,
)

import oncejit

pytestmark = pytest.mark.skipif(
    not PROGRAM.exists() and "ONCEJIT_REQUIRE_COMPILERS" not in os.environ,
    reason="needs ./dev build example_server",
)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VOCABULARY = SMALL["vocab_size"]
# Prompts take several chunks, and the cache holds fewer sequences than the batch, so pages are waited for.
LIMITS = {"max_length": 64, "max_batch": 4, "prompt_chunk": 16, "cache_tokens": 128}


def prompt(length: int, seed: int = 0) -> list[int]:
    return random.Random(seed).choices(range(VOCABULARY), k=length)


def change_config(checkpoint: Path, **changes: Any) -> None:
    file = checkpoint / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def wait_until(server: Server, holds: Callable[[Counter[str]], bool]) -> None:
    deadline = time.monotonic() + 200  # only so that a failure is no hang
    while not holds(metrics := server.metrics()):
        assert time.monotonic() < deadline, metrics
        time.sleep(0.005)


@pytest.fixture(scope="module")
def llama(tmp_path_factory: pytest.TempPathFactory) -> Path:
    shape = SMALL | {
        "tie_word_embeddings": True,
        "rope_parameters": llama3_rope(8.0, 64),
        "rms_norm_eps": 0.01,
    }
    return save_checkpoint(tmp_path_factory.mktemp("llama"), "llama", shape)


@pytest.fixture
def copy(llama: Path, tmp_path: Path) -> Path:
    return shutil.copytree(llama, tmp_path / "copy")


@pytest.fixture(scope="module")
def server(llama: Path, cache_dir: Path) -> Iterator[Server]:
    """On the emulator, where a product's row does not depend on the number of rows."""
    with serving(llama, "cpu", cache_dir, **LIMITS) as running:
        yield running


def assert_logits_agree(checkpoint: Path, cache_dir: Path) -> None:
    with serving(checkpoint, DEVICE, cache_dir, **LIMITS) as running:
        for ours, theirs in logit_errors(running, checkpoint, DEVICE, [prompt(n, n) for n in (1, 16, 43)]):
            assert ours <= 2 * theirs < 0.1


def test_a_llama_with_a_tied_head_and_scaled_rope_agrees_with_transformers(
    llama: Path, cache_dir: Path
) -> None:
    assert "lm_head.weight" not in load_file(llama / "model.safetensors")
    assert_logits_agree(llama, cache_dir)


def test_a_sharded_qwen3_agrees_with_transformers(tmp_path: Path, cache_dir: Path) -> None:
    save_checkpoint(tmp_path, "qwen3", SMALL, shard_size="40KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert_logits_agree(tmp_path, cache_dir)


def test_a_mistral_with_a_window_agrees_with_transformers(tmp_path: Path, cache_dir: Path) -> None:
    shape = SMALL | {"sliding_window": 9, "head_dim": 12}
    change_config(save_checkpoint(tmp_path, "mistral", shape), head_dim=None)
    assert_logits_agree(tmp_path, cache_dir)


def test_f16_weights_and_a_prompt_whose_attention_is_split_agree_with_transformers(
    tmp_path: Path, cache_dir: Path
) -> None:
    save_checkpoint(tmp_path, "llama", SMALL, dtype=torch.float16)
    with serving(tmp_path, DEVICE, cache_dir, max_batch=2, prompt_chunk=150, cache_tokens=1024) as running:
        [(ours, theirs)] = logit_errors(running, tmp_path, DEVICE, [prompt(303)])
    assert ours <= 2 * theirs < 0.1


def test_an_older_config_gives_the_same_logits_and_its_end_token_stops(
    server: Server, copy: Path, cache_dir: Path
) -> None:
    request = {"tokens": prompt(20), "max_tokens": 6, "logits": True}
    wanted = server.generate(**request)
    scaling = llama3_rope(8.0, 64)
    end = wanted["tokens"][2]
    change_config(
        copy,
        rope_parameters=None,
        rope_theta=scaling.pop("rope_theta"),
        rope_scaling=scaling,
        eos_token_id=end,
    )
    with serving(copy, "cpu", cache_dir, **LIMITS) as older:
        unstopped, stopped = older.generate(**request, stop=[]), older.generate(**request)
    assert (unstopped["logits"], unstopped["finish"]) == (wanted["logits"], "length")
    assert (stopped["tokens"], stopped["finish"]) == (
        wanted["tokens"][: wanted["tokens"].index(end) + 1],
        "stop",
    )


def test_f32_weights_tied_under_the_heads_name_are_rounded_and_the_generation_config_stops(
    server: Server, copy: Path, cache_dir: Path
) -> None:
    request = {"tokens": prompt(20), "max_tokens": 3, "logits": True}
    wanted = server.generate(**request)
    # Each is a little nearer to zero than the bf16 that it rounds to, so cutting off bits would miss.
    weights = {
        name.replace("model.embed_tokens", "lm_head"): each.float() * (1 - 2**-12)
        for name, each in load_file(copy / "model.safetensors").items()
    }
    save_file(weights, copy / "model.safetensors")
    (copy / "generation_config.json").write_text(
        json.dumps({"eos_token_id": [VOCABULARY, wanted["tokens"][0]]})
    )
    with serving(copy, "cpu", cache_dir, dtype="bf16", **LIMITS) as rounded:
        assert rounded.generate(**request, stop=[])["logits"] == wanted["logits"]
        assert rounded.generate(**request)["tokens"] == wanted["tokens"][:1]


def test_concurrent_clients_get_what_they_would_alone_and_nothing_compiles(server: Server) -> None:
    generator = random.Random(1)
    requests = [
        {
            "tokens": prompt(generator.randint(1, 45), seed),
            "max_tokens": generator.randint(1, 8),
            "logits": True,
        }
        for seed in range(16)
    ]
    warm = server.metrics()
    alone = [server.generate(**request) for request in requests]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda request: server.generate(**request), requests))
    after = server.metrics()

    for request, first, second in zip(requests, alone, together, strict=True):
        assert (second["tokens"], second["logits"]) == (first["tokens"], first["logits"])
        assert len(second["tokens"]) == len(second["microseconds"]) == request["max_tokens"]
    assert (after - warm)["server_generated_tokens_total"] == 2 * sum(each["max_tokens"] for each in requests)
    assert after["server_free_pages"] == LIMITS["cache_tokens"] // 16
    assert after["oncejit_launches_total"] > warm["oncejit_launches_total"]
    assert after["oncejit_compiles_total"] == warm["oncejit_compiles_total"]
    assert after["oncejit_module_loads_total"] == warm["oncejit_module_loads_total"] == 5


def test_the_first_of_the_largest_logits_is_picked(device: str) -> None:
    logits = -1 - torch.rand(5, 3000, generator=torch.Generator().manual_seed(0))
    logits[1, [2999, 1500, 476]] = 3
    logits[2, 2999] = 0
    logits[3], logits[4] = -torch.inf, torch.nan
    picked = torch.empty(5, dtype=torch.int32, device=device)
    kernels = oncejit.load(Path(__file__).parents[2] / "examples/server/tokens.cu").specialize()
    kernels.entry("pick_tokens").launch(5, 1024, picked, logits.to(device), 3000)
    assert picked.tolist() == [logits[0].argmax(), 476, 2999, 0, 0]
    assert kernels.compile("sm_90")


TOO_LARGE = b'{"tokens": [1]' + b" " * 6000 + b"}"
BAD_REQUESTS = [
    (b"", {}, "not JSON"),
    (b'{"tokens": [1, 2', {}, "not JSON"),
    (b'{"tokens": "\xff"}', {}, "not JSON"),
    (b'{"tokens": [1e999]}', {}, "not JSON"),
    (b"[1, 2]", {}, "must be an object"),
    (b"{}", {}, "tokens is missing or empty"),
    (b'{"tokens": "Hello"}', {}, "tokens is a JSON string"),
    (b'{"tokens": [1, 301]}', {}, "tokens[1] is 301, but token ids are integers from 0 to 300"),
    (b'{"tokens": [-1]}', {}, "tokens[0] is -1"),
    (b'{"tokens": [1.5]}', {}, "tokens[0] is 1.5"),
    (b'{"tokens": [4294967297]}', {}, "tokens[0] is 4294967297"),
    (b'{"tokens": ' + b"[" * 2000 + b"]" * 2000 + b"}", {}, "tokens[0] is a JSON array"),
    (b'{"tokens": [1], "max_tokens": 0}', {}, "max_tokens is 0"),
    (b'{"tokens": [1], "max_tokens": 9223372036854775807}', {}, "from 1 to 63"),
    (b'{"tokens": [1, 2], "max_tokens": 63}', {}, "together they may be at most 64"),
    (b'{"tokens": [1], "stop": [301]}', {}, "stop[0] is 301"),
    (json.dumps({"tokens": [1], "stop": [1] * 65}).encode(), {}, "the limit is 64"),
    (b'{"tokens": [1], "logits": 1}', {}, "true or false"),
    (b'{"tokens": [1], "logits": true, "max_tokens": 9}', {}, "at most 8"),
    (b'{"tokens": [1], "temperature": 1}', {}, "no field 'temperature'"),
    (TOO_LARGE, {}, "6015 bytes, and the limit is 5120"),
    ([TOO_LARGE[:3000], TOO_LARGE[3000:]], {}, "the limit is 5120"),  # sent in chunks
    (gzip.compress(TOO_LARGE), {"Content_Encoding": "gzip"}, "the limit is 5120"),
    (b"", {"Content_Type": "multipart/form-data; boundary=x"}, "must be JSON"),
]


def test_a_bad_request_gets_a_400_with_the_cause_and_harms_no_other(server: Server) -> None:
    longest = {"tokens": prompt(40), "max_tokens": 24}
    wanted = server.generate(**longest)["tokens"]
    with ThreadPoolExecutor(1) as pool, server.connect() as connection:
        beside = pool.submit(server.generate, **longest)
        for body, headers, cause in BAD_REQUESTS:
            status, answer = post(connection, body, **headers)
            assert status == 400, cause
            assert cause in answer["error"]
        connection.request("GET", "/generate")
        response = connection.getresponse()
        assert (response.status, b"POST /generate" in response.read()) == (404, True)
        assert beside.result()["tokens"] == wanted


def test_requests_work_as_common_clients_send_them(server: Server) -> None:
    wanted = server.generate(tokens=[1], max_tokens=1)["tokens"]
    body = b'{"tokens": [1], "max_tokens": 1, "stop": null, "logits": null}'
    with server.connect() as connection:
        for sent, headers in [
            (body, {"Content_Type": "application/x-www-form-urlencoded"}),
            (body, {"Accept_Encoding": "gzip, br"}),  # `post` cannot read a compressed answer
            (codecs.BOM_UTF8 + body, {}),
            ([body[:9], body[9:]], {}),
        ]:
            status, answer = post(connection, sent, **headers)
            assert (status, answer.get("tokens")) == (200, wanted), answer
        connection.putrequest("POST", "/generate")  # with no length, as by `curl -X POST`
        connection.endheaders()
        assert "not JSON" in json.load(connection.getresponse())["error"]


def test_a_client_that_leaves_harms_no_other_and_its_pages_come_back(server: Server) -> None:
    answers = server.metrics()["server_answers_total"]
    with server.connect() as connection:
        connection.request("POST", "/generate", json.dumps({"tokens": [1], "max_tokens": 8}).encode())
        wait_until(server, lambda now: now["server_running_requests"] + now["server_answers_total"] > answers)
    wait_until(server, lambda now: now["server_answers_total"] > answers)
    assert server.metrics()["server_free_pages"] == LIMITS["cache_tokens"] // 16
    assert len(server.generate(tokens=[1], max_tokens=2)["tokens"]) == 2


def test_a_request_joins_a_running_one_and_a_full_queue_gives_503(llama: Path, cache_dir: Path) -> None:
    endless = json.dumps({"tokens": [1], "max_tokens": 60_000}).encode()
    limits = {"max_length": 65_536, "cache_tokens": 65_536, "max_batch": 2, "max_queue": 1, "prompt_chunk": 1}
    with (
        serving(llama, "cpu", cache_dir, **limits) as busy,
        busy.connect() as first,
        busy.connect() as second,
        busy.connect() as third,
        busy.connect() as fourth,
    ):
        short = {"tokens": [1, 2, 3], "max_tokens": 3, "logits": True}
        alone = busy.generate(**short)
        first.request("POST", "/generate", endless)
        wait_until(busy, lambda now: now["server_running_requests"] == 1)
        assert busy.generate(**short)["logits"] == alone["logits"]
        for connection in (second, third):  # the cache has no room for them
            connection.request("POST", "/generate", endless)
        wait_until(busy, lambda now: now["server_waiting_requests"] == 2)
        assert post(fourth, endless) == (503, {"error": "the batch and the queue are full; try again later"})


def test_a_signal_ends_the_server_after_the_requests_under_way(llama: Path, cache_dir: Path) -> None:
    with serving(llama, "cpu", cache_dir, **LIMITS) as ending, ThreadPoolExecutor(1) as pool:
        assert ending.host == "127.0.0.1"
        answer = pool.submit(ending.generate, tokens=[1], max_tokens=20)
        wait_until(ending, lambda now: now["server_steps_total"] > 0)
        ending.process.send_signal(signal.SIGTERM)
        assert len(answer.result()["tokens"]) == 20
        assert ending.process.wait() == 0


def refusal(checkpoint: Path, cache_dir: Path, *options: str) -> str:
    command = [PROGRAM, checkpoint, "--port=0", "--prompt-chunk=1", "--max-batch=1", *options]
    done = subprocess.run(
        command, env=environment("cpu", cache_dir), capture_output=True, text=True, timeout=200
    )
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gemma"}, 'model_type is "gemma"'),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"attention_bias": True}, "attention_bias is true"),
        ({"quantization_config": {"bits": 4}}, "quantization_config is"),
        ({"rope_parameters": {"rope_type": "yarn"}}, 'rope_type is "yarn"'),
        ({"rope_scaling": {"type": "linear"}}, 'rope_type is "linear"'),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"num_attention_heads": 0}, "num_attention_heads is 0"),
        ({"num_key_value_heads": 3}, "must divide the 4 heads"),
        ({"head_dim": 512}, "head_dim is 512"),
        ({"intermediate_size": 81}, "gate_proj.weight is BF16[80,48]"),
        ({"tie_word_embeddings": False}, "lacks lm_head.weight"),
        ({"num_hidden_layers": 1}, "holds model.layers.1."),
    ],
)
def test_a_model_that_would_come_out_wrong_is_refused(
    copy: Path, cache_dir: Path, changes: dict[str, Any], cause: str
) -> None:
    change_config(copy, **changes)
    assert cause in refusal(copy, cache_dir)


def test_wrong_files_and_options_are_refused(
    server: Server, llama: Path, copy: Path, cache_dir: Path
) -> None:
    weights = copy / "model.safetensors"
    whole = weights.read_bytes()
    for size in (0, 100, len(whole) - 1):
        weights.write_bytes(whole[:size])
        assert "model.safetensors: it is cut short" in refusal(copy, cache_dir)
    sound = load_file(llama / weights.name)
    for dtype, cause in ((torch.float32, "give --dtype"), (torch.int8, "model.norm.weight is I8")):
        save_file(sound | {"model.norm.weight": sound["model.norm.weight"].to(dtype)}, weights)
        assert cause in refusal(copy, cache_dir)
    weights.unlink()
    assert "reads only safetensors" in refusal(copy, cache_dir)
    assert "config.json: No such file" in refusal(copy / "absent", cache_dir)
    assert "--dtype is 'f32'" in refusal(llama, cache_dir, "--dtype=f32")
    assert "--max-batch is '0'" in refusal(llama, cache_dir, "--max-batch=0")
    assert f"cannot listen on 127.0.0.1 port {server.port}" in refusal(
        llama, cache_dir, f"--port={server.port}"
    )
