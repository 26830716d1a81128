import random

import pytest
import torch
import yaml
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

from lstnet_pl import BinaryConv2d, BinaryLinear, UserError, XNORNet, load_packed, pack, save_packed, summary
from lstnet_pl.runs.settings import conf_folder


def unsettled(net):
    """Give every batch norm statistics, and scales of both signs and zero."""
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.3)
            layer.running_var.uniform_(0.5, 2)
            layer.weight.data.normal_()[::5] = 0
            layer.bias.data.normal_(0, 0.3)[::10] = 0
    return net.eval()


def shipped(name, shape, **options):
    settings = yaml.safe_load((conf_folder() / "model" / f"{name}.yaml").read_text())
    del settings["name"]
    return XNORNet(shape=shape, **settings | options)


@pytest.mark.parametrize("seed", range(28))
def test_thresholds_stand_for_pooling_and_batch_norm_of_any_sign(seed):
    rng, layers, channels = random.Random(seed), [], 3
    for depth in range(3):
        groups = rng.choice([g for g in (1, 1, 2, 3) if channels % g == 0])
        outputs = groups * [1, 20, 48, 63, 64, 65, 200][(seed + depth) % 7]
        layers += [nn.BatchNorm2d(channels)] * (rng.random() < 0.8)
        layers += [BinaryConv2d(channels, outputs, 3, padding=1, groups=groups, bias=seed % 2 == 0)]
        layers += rng.choice([[], [nn.MaxPool2d(2)], [nn.MaxPool2d(3, 2, 1)], [nn.MaxPool2d(2, ceil_mode=True)]])
        channels = outputs
    net, x = unsettled(nn.Sequential(*layers)), torch.randn(rng.choice([1, 2]), 3, 11, 9)
    assert_close(pack(net)(x), net(x))


def test_activations_stay_bits_between_layers():
    dense = nn.Sequential(
        BinaryLinear(9, 70), nn.BatchNorm1d(70), nn.Dropout(), BinaryLinear(70, 33), BinaryLinear(33, 4)
    )
    net, x = unsettled(dense), torch.randn(5, 9)
    fast = pack(net)
    assert_close(fast(x), net(x))
    assert sum(name.endswith("threshold") for name in fast.state_dict()) == 2


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("small", 28, {}),
        ("small", 32, {"mode": "bwn"}),
        ("small", 32, {"mode": "float"}),
        ("small", 28, {"input_scaling": True}),
        ("nin", 32, {}),
        ("resnet18", 37, {}),
        ("resnet18", 32, {"mode": "bwn"}),
        ("alexnet", 224, {}),
    ],
)
def test_a_packed_architecture_gives_the_trained_ones_scores(name, size, options):
    net, x = unsettled(shipped(name, (3, size, size), **options)), torch.rand(3, 3, size, size)
    with torch.no_grad():
        errors = (pack(net)(x) - net(x)).abs().amax(1) / net(x).abs().max()
    assert errors.median() < 1e-4  # A float tie at a threshold may flip a bit of one image.


def test_a_binary_weight_takes_one_bit_and_a_filter_sixteen_bytes_more():
    net = shipped("resnet18", (3, 64, 64))
    fast = pack(net)
    layers = summary(fast, torch.rand(1, 3, 64, 64))
    binary = layers[layers.computes == "bits"]
    assert binary.weights.sum() == sum(m.weight.numel() for m in net.modules() if isinstance(m, BinaryConv2d))
    assert binary.operations.iloc[0] == 16 * 16 * 64 * 64 * 9
    stored = sum(t.nbytes for name, t in fast.state_dict().items() if "shortcut" in name and "around" not in name)
    assert stored <= binary.weights.sum() / 8 + 16 * binary.filters.sum()
    assert 4 * binary.weights.sum() / stored > 30


def test_what_cannot_be_packed_stays_float_and_is_named():
    net = nn.Sequential(BinaryConv2d(4, 4, 3, padding=1, padding_mode="reflect"), BinaryConv2d(4, 4, 1))
    assert summary(pack(net))[["layer", "computes"]].values.tolist() == [["0", "float, not packed"], ["1", "bits"]]


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), BinaryConv2d(8, 8, 3), nn.Tanh())
        self.last = BinaryLinear(8, 3, mode="bwn")

    def forward(self, x):
        return self.last(self.features(x).mean((2, 3)))


def test_a_network_of_ones_own_is_saved_and_supplied_again(tmp_path):
    net, x = unsettled(Own()), torch.randn(2, 2, 8, 8)
    save_packed(pack(net), tmp_path / "a.safetensors")
    assert_close(load_packed(tmp_path / "a.safetensors", module=Own())(x), net(x))
    with pytest.raises(UserError, match="module="):
        load_packed(tmp_path / "a.safetensors")
    with pytest.raises(UserError, match="does not fit"):
        load_packed(tmp_path / "a.safetensors", module=BinaryLinear(3, 3))


def test_a_file_that_is_cut_short_or_foreign_is_refused(tmp_path):
    save_packed(pack(Own()), tmp_path / "a")
    (tmp_path / "short").write_bytes((tmp_path / "a").read_bytes()[:-9])
    save_file({"weight": torch.zeros(2)}, tmp_path / "foreign")
    for name, message in {"short": "cut short", "foreign": "not written by lstnet_pl", "absent": "absent"}.items():
        with pytest.raises(UserError, match=message):
            load_packed(tmp_path / name, module=Own())


@pytest.mark.parametrize("shape", [(1, 40, 5, 5), (1, 33, 2, 2)])
def test_an_input_that_does_not_fit_is_refused(shape):
    with pytest.raises(ValueError, match="40 channels|smaller than the kernel"):
        pack(BinaryConv2d(33, 4, 3))(torch.zeros(shape))


def test_saving_memory_changes_neither_gradients_nor_statistics():
    x, results, kept = torch.rand(4, 3, 32, 32), [], []
    for save_memory in (False, True):
        torch.manual_seed(0)
        net, sizes = shipped("nin", (3, 32, 32), save_memory=save_memory), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t, sizes=sizes: sizes.append(t.nbytes) or t, lambda t: t):
            loss = net(x).square().sum()
        loss.backward()
        results.append([[p.grad for p in net.parameters()], list(net.buffers())])
        kept.append(sum(sizes))
    assert_close(*results)
    assert kept[1] < 0.6 * kept[0]
