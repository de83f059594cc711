"""What `patch` touches, reports, compiles and undoes."""

import copy
import functools
import inspect
import io
import threading
import weakref
from types import MethodType

import pytest
import torch
import transformers
from accelerate.hooks import ModelHook, add_hook_to_module, remove_hook_from_module
from hf_models import (
    assert_close,
    assert_same_step,
    batch_of,
    build,
    config_of,
    pair,
    step,
    with_patched_copy,
)
from transformers.models.llama import modeling_llama

import oncejit
from oncejit.hf import _warm, patch, unpatch
from oncejit.testing import count_compiles


def kernels_used(model, device):
    with count_compiles() as seen:
        step(model, batch_of(device))
    return seen.specializations


def structure(model):
    return [(type(each), sorted(vars(each)), len(each._forward_pre_hooks)) for each in model.modules()]


def test_other_models_are_not_touched(device):
    names = dict(vars(modeling_llama))
    reference, model = pair(device)
    assert vars(modeling_llama) == names
    assert [kernels_used(each, device) for each in (model, reference, build(device))] == [4, 0, 0]


def test_patching_twice_is_patching_once_and_unpatch_undoes_it(device):
    model = build(device)
    before = structure(model)
    report = patch(model)
    patched = structure(model)
    assert patch(model) == report
    assert structure(model) == patched != before
    unpatch(model)
    assert structure(model) == before
    assert kernels_used(model, device) == 0


def test_names_signatures_and_checkpoints_stay(device, tmp_path):
    reference, model = pair(device)
    assert repr(model) == repr(reference)
    assert inspect.signature(model.forward) == inspect.signature(reference.forward)
    files = []
    for name, each in (("reference", reference), ("patched", model)):
        each.save_pretrained(tmp_path / name)
        files.append({file.name: file.read_bytes() for file in (tmp_path / name).iterdir()})
    assert files[0] == files[1]


def through_a_file(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_a_file])
def test_a_copy_is_patched_and_uses_its_own_weights(device, duplicate):
    reference, model = pair(device)
    second = duplicate(model)
    for parameter in model.parameters():
        parameter.detach().zero_()
    assert_same_step(reference, second, batch_of(device))
    assert structure(second) == structure(model)


def test_a_model_is_patched_where_no_kernel_can_run_and_converted_afterwards(device):
    reference, model = build(device), build("cpu").double()
    assert patch(model).left == {}
    assert_same_step(reference, model.to(device, torch.float32), batch_of(device))


def test_a_patched_model_is_freed_without_the_garbage_collector(device):
    model = pair(device)[1]
    weight = weakref.ref(model.model.layers[0].mlp.up_proj.weight)
    del model
    assert weight() is None


@pytest.mark.parametrize("hooks_first", [False, True])
def test_accelerates_hooks_wrap_the_patch(device, hooks_first):
    class Scale(ModelHook):
        def post_forward(self, module, output):
            return output * 1.1 if isinstance(output, torch.Tensor) else output

    reference, model = build(device), build(device)
    if not hooks_first:
        patch(model)
    for module in (*reference.modules(), *model.modules()):
        if module.state_dict():  # as a device map does
            add_hook_to_module(module, Scale())
    assert patch(model).left == {}
    assert_same_step(reference, model, batch_of(device))
    assert kernels_used(model, device) == 4
    remove_hook_from_module(model, recurse=True)
    unpatch(model)
    assert kernels_used(model, device) == 0


@pytest.mark.parametrize(
    "part", ["post_attention_layernorm", "mlp.act_fn", "mlp.gate_proj", "self_attn.q_proj"]
)
def test_a_hook_added_after_patching_runs(device, part):
    reference, model = pair(device)
    for each in (reference, model):
        each.model.layers[0].get_submodule(part).register_forward_hook(lambda module, args, out: out + 0.5)
    assert_same_step(reference, model, batch_of(device))


def test_a_wider_norm_weight_widens_the_result_as_in_transformers(device):
    x = torch.randn(3, 32, device=device).bfloat16()
    expected, actual = (each.model.norm(x) for each in pair(device))
    torch.testing.assert_close(actual, expected, rtol=1e-2, atol=1e-2)


def test_operations_and_layers_can_be_chosen(device):
    reference, model = build(device), build(device)
    report = patch(model, operations=["rope", "add_rms_norm", "geglu", "cross_entropy"], layers=[1])
    assert report.patched == {
        "": "cross_entropy",
        "model.layers.1": "add_rms_norm",
        "model.layers.1.self_attn": "rope",
    }
    assert structure(model.model.layers[0]) == structure(reference.model.layers[0])
    assert_same_step(reference, model, batch_of(device))
    assert kernels_used(model, device) == 3


def test_the_report_sums_up_alike_modules(device):
    assert str(patch(build(device, hidden_act="relu"), operations=["rope", "swiglu"])).splitlines() == [
        "patched 2 x model.layers.*.self_attn: rope",
        "left 2 x model.layers.*.mlp: its activation is a torch.nn.modules.activation.ReLU, not SiLU or GELU",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"operations": ["rope", "norm"]}, "'norm' is no operation.*rms_norm"),
        ({"layers": [2]}, "no layer 2.*0 to 1"),
    ],
)
def test_a_wrong_choice_is_refused_before_anything_changes(device, options, message):
    model = build(device)
    before = structure(model)
    with pytest.raises(oncejit.InvalidArgumentError, match=message):
        patch(model, **options)
    assert structure(model) == before


def test_an_unsupported_model_is_named_with_the_supported_ones(device):
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=4, n_layer=1, n_head=1, vocab_size=4))
    for each, name in ((torch.nn.Sequential(model), "GPT2LMHeadModel"), ("a/name", "str")):
        with pytest.raises(oncejit.InvalidArgumentError, match=f"{name} is not supported.*Llama.*Phi-3"):
            patch(each)


def test_an_old_transformers_is_refused(device, monkeypatch):
    model = build(device)
    monkeypatch.setattr("transformers.__version__", "4.53.0")
    with pytest.raises(oncejit.UnavailableError, match=r"transformers is 4\.53\.0.*5"):
        patch(model)


def test_modules_that_differ_are_left_and_reported(device):
    class Shifted(modeling_llama.LlamaRMSNorm):
        def forward(self, x):
            return super().forward(x) + 1

    reference, model = build(device), build(device)
    for each in (reference, model):
        first, second = each.model.layers
        first.post_attention_layernorm.__class__ = Shifted
        second.input_layernorm = torch.nn.LayerNorm(32, device=device)
        second.mlp.forward = MethodType(
            lambda self, x: self.down_proj(self.up_proj(x)), second.mlp
        )  # as Liger does
        each.loss_function = lambda logits, **rest: logits.exp().mean()
    reasons = {
        "model.layers.0": "norm before its MLP",
        "model.layers.0.post_attention_layernorm": "Shifted, not transformers' LlamaRMSNorm",
        "model.layers.1.input_layernorm": "LayerNorm",
        "model.layers.1.mlp": "forward was replaced",
        "": "loss_function",
    }
    left = patch(model).left
    assert left.keys() == reasons.keys()
    assert all(reason in left[name] for name, reason in reasons.items())
    assert_same_step(reference, model, batch_of(device))


def test_what_another_library_replaced_in_transformers_is_left(device, monkeypatch):
    monkeypatch.setattr(modeling_llama, "apply_rotary_pos_emb", lambda q, k, cos, sin: (q, k))
    disguised = functools.wraps(modeling_llama.LlamaForCausalLM.forward)(lambda self: None)
    monkeypatch.setattr(modeling_llama.LlamaForCausalLM, "forward", disguised)
    left = patch(build(device), layers=[0]).left
    assert left.keys() == {"", "model.layers.0.self_attn"}
    assert all(f"replaced by one from {__name__}" in reason for reason in left.values())


@pytest.mark.parametrize("name", ["create_causal_mask", "eager_attention_forward"])
def test_a_mask_or_attention_replaced_after_patching_is_used(device, monkeypatch, name):
    usual = getattr(modeling_llama, name)
    own = {
        "create_causal_mask": lambda **given: usual(**given) - given["position_ids"],
        "eager_attention_forward": lambda *args, **kwargs: (2 * usual(*args, **kwargs)[0], None),
    }
    reference, model = pair(device, attn_implementation="eager")
    monkeypatch.setattr(modeling_llama, name, own[name])
    assert_same_step(reference, model, batch_of(device))


def test_a_forward_that_a_new_release_changed_is_left(device, monkeypatch):
    changed = eval("lambda self, x: self.down_proj(self.up_proj(x)) * self.multiplier", vars(modeling_llama))
    monkeypatch.setattr(modeling_llama.LlamaMLP, "forward", changed)
    assert "this release of transformers" in patch(build(device)).left["model.layers.0.mlp"]


@pytest.mark.parametrize("auto", [transformers.AutoModel, transformers.AutoModelForSequenceClassification])
def test_a_model_with_another_head_or_none_is_patched(device, auto):
    reference, model = with_patched_copy(build(device, auto=auto))
    ids = batch_of(device)["input_ids"]
    with count_compiles() as seen:
        assert_close(model(ids)[0], reference(ids)[0])
    assert seen.specializations == 3


def test_patch_compiles_the_kernels_side_by_side(device, monkeypatch):
    together, call = threading.Barrier(4, timeout=60), _warm._call
    monkeypatch.setattr(_warm, "_call", lambda *need: (together.wait(), call(*need)))
    model = build(device)
    with count_compiles() as seen:
        patch(model)
        assert seen.specializations == 4
        step(model, batch_of(device))
    assert seen.specializations == 4


@pytest.mark.parametrize("family", ["qwen3", "gemma2"])
def test_a_model_patched_on_meta_compiles_all_it_needs_before_its_first_layer(device, family):
    with torch.device("meta"), count_compiles(at_most=0):
        model = transformers.AutoModelForCausalLM.from_config(config_of(family))
        patch(model)
    model.to_empty(device=device).init_weights()
    counts = []
    model.model.layers[0].register_forward_pre_hook(lambda module, args: counts.append(seen.specializations))
    for _ in range(2):  # the second step shows what is really used
        with count_compiles() as seen, torch.autocast(device, torch.bfloat16):
            model(**batch_of(device))
        counts.append(seen.specializations)
    assert counts == [5, 5, 0, 5]
