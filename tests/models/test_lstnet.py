import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from benchmarks.plain_lstnet import PlainLSTNet
from lstnet_pl import LSTNet3D, UserError, Windows

PRECISIONS = [(torch.float64, 1e-9), (torch.float32, 1e-4)]
SMALL = {"grid": (3, 2), "window": 12, "conv_channels": 4, "conv_kernel": 3, "hidden": 5, "skip": 4, "highway": 3}


def assert_gradients(net, config, original, tolerance):
    """Compare with gradients under their original names, by loading those as if they were weights."""
    expected = LSTNet3D(**config).double()
    expected.load_original(original)
    for (name, ours), theirs in zip(net.named_parameters(), expected.parameters(), strict=True):
        assert_close(ours.grad.double().cpu(), theirs.data, atol=tolerance, rtol=tolerance, msg=name)


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("name", ["dense_bare", "dense_default", "dense_uneven_skip", "temporal"])
def test_outputs_and_gradients_match_the_golden_cases(name, dtype, tolerance):
    case = np.load(Path(__file__).parents[1] / "golden" / f"{name}.npz")
    config = json.loads(str(case["config"]))
    weights, grads = ({k.split("/")[1]: case[k] for k in case if k.startswith(kind)} for kind in ("weight/", "grad/"))
    net = LSTNet3D(**config).to(dtype).eval()
    net.load_original(weights)
    x = torch.tensor(case["x"], dtype=dtype, requires_grad=True)
    y = net(x)
    y.square().sum().backward()
    assert_close(y.double(), torch.tensor(case["y"]), atol=tolerance, rtol=0)
    assert_close(x.grad.double(), torch.tensor(case["grad_x"]), atol=tolerance, rtol=0)
    assert_gradients(net, config, grads, tolerance)


def random_config(rng):
    conv, window = rng.choice(["temporal", "temporal", "dense"]), rng.randint(2, 40)
    kernel = rng.choice([1, rng.randint(1, min(window, 6))])
    return {
        "grid": [rng.choice([1, 1, 2, 5]) for _ in range(3 if conv == "dense" else rng.randint(1, 3))],
        "window": window,
        "conv": conv,
        "conv_channels": rng.choice([1, 3, 18]),
        "conv_kernel": kernel,
        "hidden": rng.choice([1, 7, 16, 50]),
        "skip": rng.randint(0, window - kernel),
        "skip_hidden": rng.choice([1, 5]),
        "highway": rng.randint(0, window),
        "output": rng.choice([None, "sigmoid", "tanh"]),
    }


def check_against_plain(seed, dtype, tolerance, device="cpu"):
    rng = random.Random(seed)
    config = random_config(rng)
    plain, net = PlainLSTNet(**config, dropout=0).double(), LSTNet3D(**config, dropout=0).to(device, dtype)
    net.load_original(plain.state_dict())
    frames = torch.randn(config["window"] + rng.choice([0, 9, 300]), *config["grid"], dtype=torch.float64)
    starts = torch.randint(len(frames) - config["window"] + 1, (rng.choice([1, 3, 21]),))
    theirs, ours = frames.clone().requires_grad_(), frames.to(device, dtype).requires_grad_()
    windows = Windows(ours, starts.to(device), config["window"])

    expected = plain(torch.stack([theirs[start : start + config["window"]] for start in starts]))
    y = net(windows if seed % 3 else windows.dense())
    (expected.square().mean() + y.square().mean().cpu()).backward()
    assert_close(y.double().cpu(), expected, atol=tolerance, rtol=tolerance)
    assert_close(ours.grad.double().cpu(), theirs.grad, atol=tolerance, rtol=tolerance)
    assert_gradients(net, config, {name: p.grad for name, p in plain.named_parameters()}, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("seed", range(40))
def test_the_fast_path_matches_the_plain_model(seed, dtype, tolerance, device):
    check_against_plain(seed, dtype, tolerance, device)


@pytest.mark.parametrize("options", [{}, {"candidate": "relu"}, {"attention": True}, {"layers": 2}, {"conv": "dense"}])
def test_a_nan_comes_out_as_nan_and_spoils_no_other_window(options):
    x = torch.randn(3, 12, 3, 2)
    x[1, 0, 0, 0] = torch.nan
    y = LSTNet3D(**SMALL, **options).eval()(x)
    assert y[1].isnan().all()
    assert y[[0, 2]].isfinite().all()


@pytest.mark.parametrize("options", [{"candidate": "relu"}, {"attention": True}, {"layers": 3}])
def test_the_options_train_every_weight_and_agree_across_precisions(options):
    net, x = LSTNet3D(**SMALL, **options).eval(), torch.randn(9, 12, 3, 2)
    y = net(x)
    y.sum().backward()
    assert all(p.grad.abs().sum() > 0 for p in net.parameters())
    assert_close(y, net.double()(x.double()).float())


def test_stacked_layers_match_torch():
    net, x = LSTNet3D(**SMALL, layers=3), torch.randn(5, 10, 4)
    assert_close(net.gru(Windows.of(x)), net.gru.cells(x)[1][-1])


def test_attention_replaces_the_skip_gru():
    assert not any("skip" in name for name in LSTNet3D(**SMALL, attention=True).state_dict())


def test_absent_parts_are_not_stages():
    assert [stage.name for stage in LSTNet3D(**SMALL).stages] == ["conv", "gru", "readout", "highway"]
    assert [stage.name for stage in LSTNet3D(**SMALL | {"highway": 0}).stages] == ["conv", "gru", "readout"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"skip": 10}, "skip=10 .* window=12"),
        ({"highway": 13}, "highway=13 .* window=12"),
        ({"hidden": 0}, "hidden=0"),
        ({"output": "relu"}, "output=relu .* sigmoid"),
        ({"conv": "dense", "grid": (100, 100, 10), "window": 2000}, "GB .* conv=temporal"),
    ],
)
def test_impossible_sizes_are_refused(change, message):
    with pytest.raises(UserError, match=message):
        LSTNet3D(**SMALL | change)


def test_a_transposed_grid_is_refused():
    with pytest.raises(UserError, match=r"\(12, 2, 3\).*\(12, 3, 2\)"):
        LSTNet3D(**SMALL)(torch.zeros(1, 12, 2, 3))
