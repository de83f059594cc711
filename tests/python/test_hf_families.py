import copy
from unittest import mock

import pytest
import torch
import transformers
from hf_models import (
    FAMILIES,
    LENGTHS,
    VOCABULARY,
    assert_close,
    assert_same_step,
    assert_trains_without_logits,
    batch_of,
    build,
    config_of,
    gradients,
    pair,
    randomized,
    step,
    with_patched_copy,
)

import oncejit.hf
from oncejit.testing import count_compiles, sweep

each_family = pytest.mark.parametrize("family", FAMILIES)


@each_family
@pytest.mark.parametrize("length", LENGTHS)
def test_logits_loss_and_gradients_are_the_unpatched_models(device, family, length):
    reference, model = pair(device, family)
    with count_compiles() as seen:
        assert_same_step(reference, model, batch_of(device, length=length))
    for kernel in ("rope", "rms_norm", "gated", "cross_entropy"):
        assert kernel in seen.report


@each_family
def test_the_loss_curve_is_the_unpatched_models(device, family):
    def curve(model):
        optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-3), []
        for index in range(100):
            loss = model(**batch_of(device, 2, 4 + index % 3, seed=index % 3)).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
        return torch.stack(losses)

    expected, actual = map(curve, pair(device, family, initializer_range=0.05))
    assert expected[-3:].mean() < 0.8 * expected[:3].mean()
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-3)


@each_family
@pytest.mark.parametrize("autocast", [False, True], ids=["bf16", "autocast"])
def test_in_bfloat16_the_error_is_at_most_twice_the_unpatched_models(device, family, autocast):
    exact = build(device, family, initializer_range=0.05).bfloat16().float()
    batch = batch_of(device, 3, 12)
    _, *expected = step(exact, batch)

    def errors(model):
        model.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            output = model(**batch)
        output.loss.backward()
        assert (output.loss.dtype, output.logits.dtype) == (torch.float32, torch.bfloat16)
        differences = [(a - b).flatten() for a, b in zip(gradients(model), expected[1], strict=True)]
        return torch.stack([(output.logits - expected[0]).norm(), torch.cat(differences).norm()])

    theirs, ours = map(
        errors, with_patched_copy(copy.deepcopy(exact).to(torch.float32 if autocast else torch.bfloat16))
    )
    assert (ours <= 2 * theirs).all()


@each_family
def test_generate_gives_the_same_tokens(device, family):
    prompt = batch_of(device, length=2)
    del prompt["labels"]
    expected, actual = (each.eval().generate(**prompt, max_new_tokens=6) for each in pair(device, family))
    assert torch.equal(actual, expected)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"hidden_act": "gelu", "mlp_bias": True, "attention_bias": True}),
        ("llama", {"hidden_act": "gelu_new", "attn_implementation": "eager"}),
        ("llama", {"hidden_act": "swish", "rope_parameters": {"rope_type": "yarn", "factor": 4.0}}),
        ("gemma3_text", {"final_logit_softcapping": 1.5}),
        ("phi3", {"resid_pdrop": 0.3}),
    ],
)
def test_a_configs_options_are_followed(device, family, options):
    results = []
    for model in pair(device, family, **options):
        torch.manual_seed(1)
        results.append(step(model, batch_of(device)))
    assert_close(*results)


def test_the_language_model_inside_multimodal_gemma_3_is_patched(device):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(
        text_config=config_of("gemma3_text", final_logit_softcapping=1.5),  # which this head does not apply
        vision_config=vision | {"image_size": 4, "patch_size": 2},
        mm_tokens_per_image=1,
        image_token_index=VOCABULARY - 1,
    )
    reference, model = with_patched_copy(
        randomized(transformers.Gemma3ForConditionalGeneration(config)).to(device)
    )
    batch = batch_of(device)
    batch["input_ids"][:, 1] = VOCABULARY - 1
    batch["token_type_ids"] = (batch["input_ids"] == VOCABULARY - 1).long()
    batch["pixel_values"] = torch.randn(2, 3, 4, 4, device=device)
    assert_same_step(reference, model, batch)
    assert_trains_without_logits(model, batch)
    assert list(model(**batch)) == list(reference(**batch))


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma3_text"])
@pytest.mark.parametrize("autocast", [False, True])
def test_changing_batches_need_no_new_specialization_after_the_first_step(device, family, autocast):
    _, model = pair(device, family)

    def train(shape):
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            loss = model(**batch_of(device, *shape)).loss
        loss.backward()

    assert sweep([(2, 7), (1, 2), (3, 16), (1, 17), (5, 3), (2, 33)], train)


@pytest.mark.real_weights
def test_real_weights_give_the_same_logits_and_text(cpu):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer("The capital of France is", return_tensors="pt")

    def run():
        output = model.generate(**prompt, max_new_tokens=12, output_logits=True, return_dict_in_generate=True)
        return tokenizer.decode(output.sequences[0]), output.logits

    text, logits = run()
    assert "Paris" in text
    assert oncejit.hf.patch(model).left == {}
    patched_text, patched_logits = run()
    assert patched_text == text
    torch.testing.assert_close(patched_logits, logits, rtol=1e-4, atol=5e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_only_positions_from_the_caller_are_searched_for_packed_sequences(device, family):
    reference, model = with_patched_copy(build(device, family, use_cache=False))
    tokens = torch.randint(3, 90, (1, 6), device=device)
    with mock.patch("transformers.masking_utils.find_packed_sequence_indices", side_effect=AssertionError):
        whole = model(tokens).logits
    positions = torch.tensor([[0, 1, 2, 0, 1, 2]], device=device)
    expected = reference(tokens, position_ids=positions).logits
    assert not torch.allclose(whole, expected, atol=1e-2)
    torch.testing.assert_close(model(tokens, position_ids=positions).logits, expected, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(
        model.model(tokens, None, positions)[0],
        reference.model(tokens, None, positions)[0],
        rtol=1e-3,
        atol=1e-3,
    )


def test_a_training_step_never_waits_for_the_gpu(cuda):
    _, model = with_patched_copy(build(cuda, use_cache=False))
    tokens = torch.randint(90, (2, 9), device=cuda)
    model(tokens, labels=tokens).loss.backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        model(tokens, labels=tokens).loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
