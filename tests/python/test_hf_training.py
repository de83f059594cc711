"""A patched model with the Trainer, accelerate, gradient checkpointing and PEFT."""

import os
from unittest import mock

import peft
import pytest
import torch
import transformers
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from hf_models import (
    assert_close,
    assert_same_step,
    assert_trains_without_logits,
    batch_of,
    build,
    counting_reads,
    pair,
)

from oncejit.hf import patch, unpatch
from oncejit.testing import count_compiles


@pytest.fixture(autouse=True)
def fresh_accelerate():
    with mock.patch.dict(os.environ):
        yield
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize("bf16", [False, True])
def test_the_trainer_accumulates_and_evaluates_as_without_the_patch(device, tmp_path, bf16):
    def run(model):
        arguments = transformers.TrainingArguments(
            tmp_path,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            num_train_epochs=2,
            learning_rate=0.05,
            optim="sgd",
            logging_steps=1,
            save_strategy="no",
            disable_tqdm=True,
            use_cpu=device == "cpu",
            bf16=bf16,
        )
        trainer = transformers.Trainer(
            model,
            arguments,
            train_dataset=rows,
            eval_dataset=rows,
            compute_metrics=lambda results: {"spread": results.predictions.std()},
        )
        trainer.train()
        steps = [[each["loss"], each["grad_norm"]] for each in trainer.state.log_history if "loss" in each]
        metrics = trainer.evaluate()
        return torch.tensor([*steps, [metrics["eval_loss"], metrics["eval_spread"]]])

    # The rows differ in their counts of labels, so that a mean of means would show.
    rows = [
        {"input_ids": ids, "labels": ids.where(torch.arange(9) >= index, -100), "unused": 0}
        for index, ids in enumerate(batch_of("cpu", 8, 9)["input_ids"])
    ]
    reference, model = pair(device, initializer_range=0.05)
    with counting_reads() as reads:
        results = run(model)
    assert reads == []
    assert len(results) == 5
    torch.testing.assert_close(results, run(reference), rtol=2e-2 if bf16 else 1e-4, atol=0)


@pytest.mark.parametrize("compiled", [False, True])
def test_logits_stay_deferred_through_accelerates_mixed_precision(device, compiled):
    accelerator, batch = Accelerator(mixed_precision="bf16", cpu=device == "cpu"), batch_of(device)
    reference, model = accelerator.prepare(*pair(device, num_hidden_layers=1, initializer_range=0.05))
    torch.compiler.reset()
    called = torch.compile(model, backend="aot_eager") if compiled else model
    assert_trains_without_logits(called, batch)
    torch.testing.assert_close(called(**batch).logits, reference(**batch).logits, rtol=0, atol=0.03)
    unpatch(model)
    with count_compiles(at_most=0):
        assert_close(model(**batch).loss, reference(**batch).loss)


def test_the_patch_outlives_accelerates_unwrapping(device):
    accelerator, (reference, model) = Accelerator(mixed_precision="bf16", cpu=device == "cpu"), pair(device)
    model = accelerator.unwrap_model(accelerator.prepare(model), keep_fp32_wrapper=False)
    assert_same_step(reference, model, batch_of(device))
    assert_trains_without_logits(model, batch_of(device))


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_gives_the_same_gradients(device, reentrant):
    reference, model = pair(device, "gemma2")
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    calls = []
    model.model.layers[0].self_attn.register_forward_hook(lambda *rest: calls.append(1))
    assert_same_step(reference, model, batch_of(device))
    assert len(calls) == 2


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize("patch_first", [False, True])
@pytest.mark.parametrize(
    ("family", "options", "loss"),
    [
        ("llama", {"target_modules": "all-linear"}, "linear_cross_entropy"),
        ("phi3", {"target_modules": ["qkv_proj", "gate_up_proj", "lm_head"]}, "cross_entropy"),
        ("llama", {"modules_to_save": ["post_attention_layernorm", "lm_head"]}, "cross_entropy"),
    ],
)
def test_lora_adapters_train_as_without_the_patch(device, patch_first, family, options, loss):
    def adapted(model):
        torch.manual_seed(1)
        return peft.get_peft_model(
            model, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **options)
        )

    reference, model = adapted(build(device, family)), build(device, family)
    if patch_first:
        patch(model)
    model = adapted(model)
    assert patch(model).patched["base_model.model"] == loss
    assert_same_step(reference, model, batch_of(device))
    assert_same_step(
        *(each.merge_and_unload().requires_grad_() for each in (reference, model)), batch_of(device)
    )
