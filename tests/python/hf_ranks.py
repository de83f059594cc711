"""Two processes train under each wrapper, with the patch and without."""

from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as distributed
from hf_models import assert_close, assert_trains_without_logits, batch_of, build, loss_from_logits, own_loss
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.nn.parallel import DistributedDataParallel
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

from oncejit.hf import patch, unpatch
from oncejit.testing import count_compiles


def sharded(model, with_head=False, **options):
    mesh = init_device_mesh("cpu", (2,))
    for module in (*model.model.layers, *[model.lm_head] * with_head, model):
        fully_shard(module, mesh=mesh, **options)
    return model


def flat_sharded(model, **options):
    policy = ModuleWrapPolicy({LlamaDecoderLayer})
    return FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=torch.device("cpu"), **options)


WRAPPERS = {
    "ddp": DistributedDataParallel,
    "ddp_finding_unused": lambda model: DistributedDataParallel(model, find_unused_parameters=True),
    "ddp_static": lambda model: DistributedDataParallel(model, static_graph=True),
    "fsdp2": sharded,
    "fsdp2_resharding": lambda model: sharded(model, reshard_after_forward=True),
    "fsdp2_sharded_head": lambda model: sharded(model, with_head=True),
    "fsdp1": flat_sharded,
    "fsdp1_original_parameters": lambda model: flat_sharded(model, use_orig_params=True),
}


def train(model, rank):
    """Each step's loss and its logits, read after the weights changed; then this rank's weights."""
    optimizer, results = torch.optim.SGD(model.parameters(), lr=0.05), []
    for index, objective in enumerate((own_loss, loss_from_logits, own_loss)):
        # One rank has so few tokens that it keeps its logits, and the other sums the head's gradient early.
        output = model(**batch_of("cpu", 2 + 6 * rank, 5 + index, seed=rank))
        objective(output).backward()
        optimizer.step()
        optimizer.zero_grad()
        results += [output.loss.detach(), output.logits.detach()]
    return results, [getattr(each, "to_local", each.detach)() for each in model.parameters()]


def check(name, rank):
    wrap = WRAPPERS[name]
    expected = train(wrap(build("cpu")), rank)
    before, after = build("cpu"), wrap(build("cpu"))
    assert patch(before).left == patch(after).left == {}
    for model in (wrap(before), after):
        with count_compiles() as seen:
            assert_close(train(model, rank), expected)
        assert seen.specializations == 4
        if name != "fsdp2_sharded_head":
            assert_trains_without_logits(model, batch_of("cpu"))
        unpatch(model)
        with count_compiles(at_most=0):
            model(**batch_of("cpu")).loss.backward()


def run(rank, folder):
    torch.set_num_threads(1)
    store = Path(folder, "store").as_uri()
    distributed.init_process_group("gloo", store, timedelta(seconds=100), world_size=2, rank=rank)
    for name in WRAPPERS:
        check(name, rank)
        Path(folder, f"{name}.{rank}").touch()
    distributed.destroy_process_group()


def main(folder):
    # Forked, so that the imports are paid for once.
    torch.multiprocessing.start_processes(run, (folder,), nprocs=2, start_method="fork")
