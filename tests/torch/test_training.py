"""DDP, FSDP2 and checkpoints end where they do on Gloo."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from tests.groups.ranks import on_all
from tests.torch.jobs import job, rank_tensor

SIZE = 4


@pytest.fixture(scope="module")
def jobs():
    with job(SIZE, "mrc") as on_mrc, job(SIZE, "gloo") as on_gloo:
        yield on_mrc, on_gloo


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 301), nn.Tanh(), nn.Linear(301, 301), nn.Tanh(), nn.Linear(301, 1))


def train(model, make_inputs=lambda step: rank_tensor(8, 16, salt=step)):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(4):
        optimizer.zero_grad()
        model(make_inputs(step)).float().square().mean().backward()
        optimizer.step()
    state = model.state_dict().items()
    return {name: (t.full_tensor() if hasattr(t, "full_tensor") else t).float().numpy() for name, t in state}


def ddp():
    return train(DistributedDataParallel(network(), bucket_cap_mb=0.01))


def ddp_with_buffers_and_unused_parameters():
    model = network().insert(1, nn.BatchNorm1d(301))
    model.unused = nn.Parameter(torch.ones(3))
    return train(DistributedDataParallel(model, find_unused_parameters=True))


def ddp_with_sparse_gradients():
    model = network().insert(0, nn.Embedding(5, 16, sparse=True))
    return train(DistributedDataParallel(model), lambda step: rank_tensor(2, dtype=torch.int64, salt=step))


def ddp_with_a_hook_that_waits_inside_a_callback():
    def hook(_, bucket):
        def average(_):
            return dist.all_reduce(bucket.buffer(), dist.ReduceOp.AVG, async_op=True).get_future().wait()[0]

        return dist.all_reduce(torch.ones(1), async_op=True).get_future().then(average)

    model = DistributedDataParallel(network())
    model.register_comm_hook(None, hook)
    return train(model)


def sharded(shape=(SIZE,), **options):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard")[-len(shape) :])
    model = network()
    for module in model[0], model[2], model:
        fully_shard(module, mesh=mesh, **options)
    return model


def fsdp2():
    return train(sharded())


def fsdp2_on_a_two_dimensional_mesh():
    return train(sharded((2, 2)))


def fsdp2_in_bfloat16():
    from torch.distributed.fsdp import MixedPrecisionPolicy

    return train(sharded(mp_policy=MixedPrecisionPolicy(torch.bfloat16)))


@pytest.mark.parametrize(
    "training",
    [
        ddp,
        ddp_with_buffers_and_unused_parameters,
        ddp_with_sparse_gradients,
        ddp_with_a_hook_that_waits_inside_a_callback,
        fsdp2,
        fsdp2_on_a_two_dimensional_mesh,
        fsdp2_in_bfloat16,
    ],
)
def test_training(jobs, training):
    on_mrc, on_gloo = (on_all(ranks, training) for ranks in jobs)
    tolerance = 5e-4 if training is fsdp2_in_bfloat16 else 1e-6
    torch.testing.assert_close(on_mrc, on_gloo, atol=tolerance, rtol=1e-5)
    weights = [[state[name].tobytes() for name in state if "weight" in name] for state in on_mrc]
    assert weights == weights[:1] * SIZE


def save(folder, in_background):
    import torch.distributed.checkpoint as checkpoint

    model = sharded()
    trained = train(model)
    if in_background:
        checkpoint.async_save(model.state_dict(), checkpoint_id=folder).result()
    else:
        checkpoint.save(model.state_dict(), checkpoint_id=folder)
    return trained


def load(folder):
    import torch.distributed.checkpoint as checkpoint

    state = sharded((2, 2)).state_dict()
    checkpoint.load(state, checkpoint_id=folder)
    return {name: tensor.full_tensor().numpy() for name, tensor in state.items()}


def load_from_rank_0():
    from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict

    model, whole = sharded(), {name: tensor + 1 for name, tensor in network().state_dict().items()}
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(model, dict(whole) if dist.get_rank() == 0 else {}, options=options)
    return all(torch.equal(part.full_tensor(), whole[name]) for name, part in model.state_dict().items())


def test_a_state_dict_is_broadcast_from_rank_0(jobs):
    assert on_all(jobs[0], load_from_rank_0) == [True] * SIZE


@pytest.mark.parametrize("in_background", [False, True])
def test_a_checkpoint_loads_on_either_backend_with_another_mesh(jobs, tmp_path, in_background):
    saved = on_all(jobs[0], save, tmp_path, in_background)
    for ranks in jobs:
        torch.testing.assert_close(on_all(ranks, load, tmp_path), saved, atol=0, rtol=0)
