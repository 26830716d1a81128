import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from lstnet_pl import BinaryConv2d, BinaryLinear, binarize, constrain, pack

CHANNELS = [1, 20, 48, 63, 64, 65, 200]


def signed(x):
    """The sign, with the straight-through gradient, written out."""
    clipped = x * (x.abs() <= 1)
    return torch.where(x >= 0, 1.0, -1.0).to(x) + (clipped - clipped.detach())


def by_the_paper(layer, x):
    arguments = layer.stride, layer.padding, layer.dilation, layer.groups
    y = F.conv2d(signed(x) if layer.mode == "xnor" else x, signed(layer.weight), None, *arguments)
    y = y * layer.weight.abs().mean((1, 2, 3))[:, None, None]
    if layer.input_scaling:
        y = y * F.conv2d(x.abs(), torch.ones_like(layer.weight) / layer.weight[0].numel(), None, *arguments)
    return y if layer.bias is None else y + layer.bias[:, None, None]


def random_case(seed, **options):
    rng, groups = random.Random(seed), [1, 1, 2, 3][seed % 4]
    torch.set_num_threads(rng.choice([1, 2]))

    def pair(*choices):
        return rng.choice(choices), rng.choice(choices)

    sizes = (
        CHANNELS[seed % 7] * groups,
        rng.choice(CHANNELS) * groups,
        pair(1, 2, 3, 5),
        pair(1, 1, 2),
        pair(0, 1, 3),
        pair(1, 1, 2),
    )
    layer = BinaryConv2d(*sizes, groups, **{"bias": seed % 2 == 0} | options)
    x = torch.randn(rng.choice([1, 3]), layer.in_channels, 9 + rng.randrange(4), 20)
    x[x.abs() < 0.2] *= 0  # 0 and -0
    x[..., 0], x[..., 2] = 1, -1
    return layer, [x, x[..., ::2], x.contiguous(memory_format=torch.channels_last)][seed % 3]


@pytest.mark.parametrize("seed", range(42))
def test_packed_sums_are_the_exact_integers_of_the_trained_layer(seed):
    layer, x = random_case(seed, bias=False)
    layer.weight.data = signed(layer.weight.data)  # α = 1, which leaves the bare sums.
    sums = by_the_paper(layer, x).detach().round()
    assert torch.equal(layer(x), sums)
    assert torch.equal(pack(layer)(x), sums)
    assert torch.equal(layer.double()(x.double()), sums.double())


@pytest.mark.parametrize("options", [{}, {"mode": "bwn"}, {"input_scaling": True}])
@pytest.mark.parametrize("seed", range(8))
def test_outputs_and_gradients_follow_the_paper(seed, options):
    layer, x = random_case(seed, **options)
    layer.weight.data[:, 0] *= 50  # Some lie past the estimator's edge.
    x = x.detach().requires_grad_()
    ours, theirs = layer(x), by_the_paper(layer, x)
    grad = torch.randn_like(theirs)
    for found, expected in zip(*([y, *torch.autograd.grad(y, [x, layer.weight], grad)] for y in (ours, theirs))):
        assert_close(found, expected, rtol=1e-4, atol=1e-4 * float(expected.detach().abs().max()))
    assert_close(pack(layer)(x), ours, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "options", [{"padding": "same"}, {"padding": "valid"}, {"padding": 1, "padding_mode": "reflect"}]
)
def test_every_kind_of_padding_matches_torch(options):
    layer, x = BinaryConv2d(5, 4, (2, 3), **options), torch.randn(2, 5, 6, 7)
    twin = nn.Conv2d(5, 4, (2, 3), **options)
    twin.load_state_dict(
        {"weight": signed(layer.weight) * layer.weight.abs().mean((1, 2, 3), keepdim=True), "bias": layer.bias}
    )
    assert_close(layer(x), twin(signed(x)))
    assert_close(pack(layer)(x), twin(signed(x)))


@pytest.mark.parametrize("mode", ["xnor", "bwn"])
@pytest.mark.parametrize("shape", [(65,), (1, 65), (2, 3, 65)])
def test_a_dense_layer_takes_any_leading_shape(mode, shape):
    layer, x = BinaryLinear(65, 7, mode=mode), torch.randn(shape)
    expected = F.linear(
        signed(x) if mode == "xnor" else x, signed(layer.weight) * layer.weight.abs().mean(1, keepdim=True), layer.bias
    )
    assert_close(layer(x), expected)
    assert_close(pack(layer)(x), expected)


def test_sums_past_512_stay_exact_under_bfloat16(device):
    layer = BinaryConv2d(201, 3, 3, bias=False, device=device)
    nn.init.ones_(layer.weight)
    with torch.autocast(device, torch.bfloat16):
        y = layer(torch.ones(1, 201, 3, 3, dtype=torch.bfloat16, device=device))
    y.sum().backward()
    assert y.flatten().tolist() == [(1809 * layer.weight.mean((1, 2, 3))[0]).item()] * 3
    assert layer.weight.grad.isfinite().all()


def test_constrain_centres_and_clamps_all_but_a_single_channel():
    net = nn.Sequential(BinaryConv2d(1, 4, 3), BinaryConv2d(4, 4, 3), BinaryLinear(4, 2), nn.Linear(2, 2))
    for layer in net:
        layer.weight.data += 0.3
    net[2].weight.data[0], net[3].weight.data[0] = torch.tensor([9.0, -9, 0, 0]), 5
    single, optimizer = net[0].weight.detach().clone(), torch.optim.SGD(net.parameters(), 0.1)
    constrain(net, optimizer)
    optimizer.step()
    assert torch.equal(net[0].weight, single)
    assert_close(net[1].weight.mean(1), torch.zeros(4, 3, 3))
    assert (net[2].weight[0].tolist(), net[3].weight[0].tolist()) == ([1, -1, 0, 0], [5, 5])


def test_a_binarized_network_learns_in_a_plain_loop():
    own = nn.Sequential(
        nn.Linear(2, 64),
        nn.BatchNorm1d(64),
        nn.ReLU(),
        nn.Linear(64, 64),
        nn.BatchNorm1d(64),
        nn.ReLU(),
        nn.Linear(64, 2),
    )
    net, x = binarize(own), torch.randn(512, 2)
    assert [type(net[i]) for i in (0, 2, 3, 5, 6)] == [nn.Linear, nn.Identity, BinaryLinear, nn.ReLU, nn.Linear]
    assert (type(own[3]), type(binarize(own, keep=["3"])[0])) == (nn.Linear, BinaryLinear)
    labels, optimizer = (x.prod(1) > 0).long(), torch.optim.Adam(net.parameters(), 0.01)
    constrain(net, optimizer)
    for _ in range(100):
        optimizer.zero_grad()
        F.cross_entropy(net(x), labels).backward()
        optimizer.step()
    assert (pack(net)(x).argmax(1) == labels).float().mean() > 0.9
