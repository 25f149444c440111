import pytest

from tests.api.peers import PATIENCE

torch = pytest.importorskip("torch")

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint32",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
    "float8_e4m3fn",
]


def test_tensors_of_every_dtype_move_without_copies(pair):
    for name in DTYPES:
        dtype = getattr(torch, name)
        source = torch.arange(1, 25).reshape(2, 3, 4).to(dtype)
        whole = torch.zeros(3, 2, 3, 4, dtype=dtype)
        pair.outgoing.write(source, pair.share(whole[1])).wait(PATIENCE)
        pair.outgoing.send(source)
        assert pair.incoming.recv(into=whole[2]).wait(PATIENCE) == source.nbytes
        expected = torch.stack([torch.zeros_like(source), source, source])
        assert torch.equal(whole.view(torch.uint8), expected.view(torch.uint8)), name


def test_parameters_scalars_and_empty_tensors(pair):
    parameter = torch.nn.Parameter(torch.zeros(()))
    remote = pair.share(parameter)
    pair.outgoing.write(torch.tensor(2.5, requires_grad=True), remote).wait(PATIENCE)
    pair.outgoing.write(torch.empty(0), remote).wait(PATIENCE)
    assert parameter.item() == 2.5


def test_a_region_pins_its_storage_and_a_transfer_does_not(pair):
    registered, sent = torch.zeros(8), torch.ones(8)
    pair.outgoing.write(sent, pair.share(registered)).wait(PATIENCE)
    sent.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="not resizable"):
        registered.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage is freed"):
        pair.outgoing.send(sent)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.zeros(4, device="meta"), "only CPU tensors"),
        (lambda: torch.zeros(2, 3).T, "not contiguous"),
        (lambda: torch.zeros(1).expand(4), "not contiguous"),
        (lambda: torch.zeros(4).to_sparse(), "dense"),
        (lambda: torch.ones(4, dtype=torch.complex64).conj(), "lazy view"),
    ],
)
def test_an_unusable_tensor_is_named(pair, make, cause):
    with pytest.raises(ValueError, match=cause):
        pair.outgoing.send(make())
