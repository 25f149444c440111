import copy
import mmap
import os
import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

from mrc._transport.memory import pin
from tests.api.peers import PATIENCE

torch = pytest.importorskip("torch")

SIZE = 1 << 16


def zeros(size=SIZE):
    return torch.zeros(size, dtype=torch.uint8)


MOVES = {
    "share_memory_": lambda tensor: tensor.share_memory_(),
    "share by name": lambda tensor: tensor.untyped_storage()._share_filename_cpu_(),
    "queue": ForkingPickler.dumps,
    "resize_": lambda tensor: tensor.resize_(SIZE * 64),
    "resize_as_": lambda tensor: tensor.resize_as_(zeros(SIZE * 64)),
    "free storage": lambda tensor: tensor.untyped_storage().resize_(0),
    "grow storage": lambda tensor: tensor.untyped_storage().resize_(SIZE * 64),
    "out": lambda tensor: torch.add(zeros(SIZE * 64), 1, out=tensor[:0]),
}
VIEWS = {
    "itself": lambda tensor: tensor,
    "detached": lambda tensor: tensor.detach().view(2, -1),
    "numpy": lambda tensor: tensor.numpy(),
    "dlpack": torch.from_dlpack,
    "numpy dlpack": np.from_dlpack,
    "storage slice": lambda tensor: zeros(0).set_(tensor.untyped_storage()[:SIZE]),
}
REBINDS = {
    "set_": lambda tensor: tensor.set_(zeros()),
    "empty set_": lambda tensor: tensor.set_(),
    "data": lambda tensor: setattr(tensor, "data", zeros()),
    "swap": lambda tensor: torch.utils.swap_tensors(tensor, zeros()),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_tensor_cannot_be_moved_under_any_view(filling, view):
    owner = zeros()
    with filling(VIEWS[view](owner), SIZE):
        for name, move in MOVES.items():
            with pytest.raises(RuntimeError, match=r"mrc is using|not resizable"):
                move(owner)
            assert owner.shape == (SIZE,), name
    assert owner.all()


@pytest.mark.filterwarnings("ignore:An output with one or more elements")
@pytest.mark.parametrize("move", MOVES)
def test_a_closed_region_gives_the_tensor_back(pair, move):
    tensor = zeros()
    pair.server.register(tensor).close()
    address = tensor.data_ptr()
    MOVES[move](tensor)
    assert tensor.untyped_storage().data_ptr() != address


@pytest.mark.parametrize("rebind", REBINDS)
def test_a_regions_tensor_cannot_be_given_other_memory(pair, rebind):
    tensor = zeros()
    remote = pair.share(tensor)
    with pytest.raises(RuntimeError, match=r"mrc is using|Cannot swap"):
        REBINDS[rebind](tensor)
    pair.outgoing.write(b"\1" * SIZE, remote).wait(PATIENCE)
    assert tensor.all()


@pytest.mark.parametrize("rebind", REBINDS)
def test_a_transfer_keeps_the_memory_that_its_tensor_has_left(pair, rebind):
    size = 1 << 23  # too large to leave before the receive is posted
    tensor = zeros(size) + 1
    sending = pair.outgoing.send(tensor)
    REBINDS[rebind](tensor)
    others = [zeros(size) for _ in range(2)]
    assert not sending.done()
    assert pair.incoming.recv(into=others[0]).wait(PATIENCE) == size
    assert others[0].all()


def test_a_tensor_shared_beforehand_can_be_sent_to_a_process_but_not_moved(filling):
    tensor = zeros().share_memory_()
    with filling(tensor, SIZE):
        assert tensor.share_memory_().is_shared()
        assert ForkingPickler.dumps(tensor)
        for name in MOVES.keys() - {"share_memory_", "queue"}:
            with pytest.raises(RuntimeError, match=r"mrc is using|not resizable"):
                MOVES[name](tensor)
    assert tensor.all()


@pytest.mark.parametrize("borrow", [torch.from_numpy, torch.from_dlpack, torch.asarray])
def test_the_array_under_a_tensor_cannot_be_resized(filling, borrow):
    owner = np.zeros(SIZE, np.uint8)
    with filling(borrow(owner), SIZE), pytest.raises(ValueError, match="cannot resize"):
        owner.resize(SIZE * 64, refcheck=False)
    assert owner.all()


@pytest.mark.parametrize("view", ["itself", "numpy"])
def test_the_mmap_under_a_tensor_cannot_be_closed(filling, view):
    owner = mmap.mmap(-1, SIZE)
    with filling(VIEWS[view](torch.frombuffer(owner, dtype=torch.uint8)), SIZE), pytest.raises(BufferError):
        owner.close()
    assert owner[:] == b"\1" * SIZE


@pytest.mark.filterwarnings("ignore:.*not writable")
def test_a_tensor_on_read_only_memory_is_only_a_source(pair):
    frozen = np.zeros(SIZE, np.uint8)
    frozen.flags.writeable = False
    owners = bytes(SIZE), mmap.mmap(-1, SIZE, prot=mmap.PROT_READ)
    for tensor in (torch.from_numpy(frozen), *(torch.frombuffer(each, dtype=torch.uint8) for each in owners)):
        with pytest.raises(ValueError, match="read-only"):
            pair.server.register(tensor)
        with pytest.raises(ValueError, match="read-only"):
            pair.incoming.recv(into=tensor)
        assert pair.server.register(tensor, access="r").nbytes == SIZE


def test_an_array_made_during_a_pin_still_forbids_resizing_afterwards(pair):
    tensor = zeros()
    with pair.server.register(tensor):
        view = tensor.numpy()
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.untyped_storage().resize_(0)
    assert not view.any()


def test_a_copy_on_write_twin_does_not_see_the_peers_bytes(filling):
    tensor = zeros()
    twin = tensor._lazy_clone()
    with filling(tensor, SIZE):
        tensor.add_(0)
    assert tensor.all()
    assert not twin.any()


def test_a_registered_model_trains_copies_and_compiles(pair):
    model = torch.nn.Linear(4, 4)
    pair.share(model.weight)
    address, before = model.weight.data_ptr(), copy.deepcopy(model)
    model.to("cpu")(torch.ones(4)).sum().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert torch.equal(pickle.loads(pickle.dumps(model)).weight, before.weight - 1)
    model.load_state_dict(before.state_dict())
    assert model.weight.data_ptr() == address
    with pytest.raises(RuntimeError, match="mrc is using"):
        model.half()

    def step(values):
        return model(values.data) + torch.from_numpy(values.numpy())

    values = torch.ones(4)
    assert torch.equal(torch.compile(step, backend="eager", fullgraph=True)(values), step(values))


def test_a_forked_child_may_move_its_copy():
    tensor = zeros()
    memory = pin(tensor, True)
    if not (child := os.fork()):
        os._exit(not tensor.untyped_storage().resizable())
    assert os.waitpid(child, 0)[1] == 0
    assert not tensor.untyped_storage().resizable()
    del memory
