import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from lstnet_pl import UserError, load_packed, load_run, pack, train
from lstnet_pl.data.augment import as_floats, augment
from lstnet_pl.data.image_sets import read_images, split_images
from lstnet_pl.data.pictures import read_picture

TINY = "model.blocks=[{channels:8,pool:2},{channels:16,pool:2},{channels:16,shortcut:true}]"


@pytest.fixture
def classify(fit, pictures):
    return lambda *overrides, **arguments: fit(pictures, *overrides, kind="classify", **arguments)


@pytest.mark.report
@pytest.mark.parametrize("setting", ["model.mode=xnor", "model.mode=bwn", "model.mode=float", "optimizer.name=bop"])
def test_a_folder_is_learned_and_labelled(classify, pictures, cli, setting):
    run = classify(setting, "trainer.max_epochs=10", "optimizer.lr=0.02")
    assert run.metrics["test/accuracy"] == run.metrics["test/top5"] == 1
    assert ("train/flipped" in run.history) == ("float" not in setting)
    assert "float" in setting or run.history["train/flipped"].max() > 0
    assert cli("command=predict", f"ckpt_path={run.path}", f"data.path={pictures}", "out=labels.csv")[0] == 0
    labels = pd.read_csv("labels.csv")
    assert list(labels["label"]) == ["'=dark"] * 21 + ["light"] * 21
    assert labels["file"][0] == "'=dark/0.JPG"


def test_an_export_is_the_same_bytes_and_the_same_network(classify, cli):
    run, x = classify(), torch.rand(70, 3, 32, 32)
    before = {name: weight.clone() for name, weight in run.model.state_dict().items()}
    code, out, _ = cli("command=export", f"ckpt_path={run.directory.best}", "out=a.safetensors")
    run.export("b.safetensors")
    assert (code, "operations" in out) == (0, True)
    assert Path("a.safetensors").read_bytes() == Path("b.safetensors").read_bytes()
    assert torch.equal(load_packed("a.safetensors")(x), pack(run.model)(x))
    assert_close(run.model.state_dict(), before, rtol=0, atol=0)
    assert before["blocks.block1.conv.weight"].abs().unique().numel() > 1000  # Still real, after validation and test.


@pytest.mark.parametrize("optimizer", ["adam", "bop"])
def test_a_classifier_resumes_exactly(classify, optimizer):
    settings = f"optimizer.name={optimizer}", "optimizer.schedule=constant"
    whole, cut = classify(*settings, "trainer.max_epochs=3"), classify(*settings, "trainer.max_epochs=1")
    train(f"ckpt_path={cut.directory.last}", "trainer.max_epochs=3")
    assert_close(*(load_run(run.directory.last).model.state_dict() for run in (whole, cut)), rtol=0, atol=0)


def test_a_binary_run_starts_from_a_float_one(classify, capsys):
    donor = classify("model.mode=float")
    run = classify(f"init_from={donor.path}", "optimizer.lr=0", "trainer.precision=bf16-mixed")
    assert "did not match: none" in capsys.readouterr().out
    assert torch.equal(run.model.blocks.stem.conv.weight, donor.model.blocks.stem.conv.weight)


def test_a_changed_folder_is_not_tested_on_pictures_that_trained(classify, pictures, cli):
    run = classify("trainer.max_epochs=10")
    Image.new("RGB", (9, 9), "white").save(pictures / "light/new.png")
    Image.new("RGB", (9, 9), "white").save(pictures / "=dark/mislabelled.png")
    code, out, _ = cli("command=test", f"ckpt_path={run.path}", "out=scores.json")
    assert (code, "has changed" in out) == (0, True)
    assert json.loads(Path("scores.json").read_text())["test/accuracy"] == pytest.approx(7 / 8)  # 6 held out, 2 new


def test_a_broken_picture_is_named(classify, pictures):
    (pictures / "light/1.png").write_text("broken")
    with pytest.raises(UserError, match="light/1.png"):
        classify()


def test_a_folder_with_its_own_test_split_keeps_it(pictures, tmp_path):
    for split in ("train", "test"):
        shutil.copytree(pictures, tmp_path / "set" / split)
    images = read_images(None, str(tmp_path / "set"), 8)
    assert images.classes == ["=dark", "light"]
    assert [len(numbers) for numbers in split_images(images, (0.1, 0.1))] == [36, 6, 42]


def test_pictures_come_upright_and_at_their_true_brightness(tmp_path):
    upright, exif = np.repeat(np.array([[0], [255]], np.uint8), 2, axis=1), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(upright.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(np.stack([0 * upright, 255 - upright], 2)).save(tmp_path / "clear.png")
    for name in ("turned", "deep", "clear"):
        assert read_picture(tmp_path / f"{name}.png", (1, 2, 2))[..., 0].tolist() == upright.tolist()


def test_a_batch_is_shifted_and_mirrored_image_by_image():
    images = np.arange(6, dtype=np.uint8).reshape(1, 2, 3, 1).repeat(2, 0)
    moved = augment(images, np.array([[0, 1], [1, 0]]), np.array([0, 1]))
    assert moved[..., 0].tolist() == [[[1, 2, 2], [4, 5, 5]], [[5, 4, 3], [5, 4, 3]]]


def test_idx_files_and_cifar_batches_are_read(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(4, 3, 32, 32), dtype=np.uint8)
    records = np.column_stack([np.arange(4, dtype=np.uint8), pixels.reshape(4, -1)]).tobytes()
    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        (tmp_path / f"{name}.bin").write_bytes(records)
    for split in ("train", "t10k"):
        header = np.array([0x803, 4, 32, 32], ">u4").tobytes()
        (tmp_path / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(header + pixels[:, 0].tobytes()))
        (tmp_path / f"{split}-labels.idx1-ubyte").write_bytes(np.array([0x801, 4], ">u4").tobytes() + bytes(range(4)))
    for name, channels in {"cifar10": 3, "mnist": 1}.items():
        images = read_images(name, str(tmp_path), 32)
        assert images.labels[images.held_out].tolist() == [0, 1, 2, 3]
        assert_close(as_floats(images.images[-4:]), torch.tensor(pixels[:, :channels]) / 255)


def test_a_packed_net_agrees_with_the_trained_one_on_fashion_mnist(tmp_path, fashion_mnist):
    limits = "trainer.max_epochs=1", "trainer.limit_train_batches=150", "trainer.limit_test_batches=10"
    run = train("+experiment=fashion_mnist", f"data.path={fashion_mnist}", TINY, *limits, run_dir=tmp_path)
    x = as_floats(read_images("fashion_mnist", str(fashion_mnist), 28).images[-10_000:])
    with torch.no_grad():
        trained = torch.cat([run.model(batch).argmax(1) for batch in x.split(250)])
    assert run.metrics["test/accuracy"] > 0.7
    assert (pack(run.model)(x).argmax(1) == trained).float().mean() >= 0.9995


@pytest.mark.parametrize("kind", ["paper", "forecast"])
def test_a_binary_forecaster_is_packed_and_exported(fit, field, tmp_path, kind):
    field[:, 0, 0] = np.nan
    run = fit(field, "model.binary=true", kind=kind)
    run.export(tmp_path / "a.safetensors")
    fast, x = load_packed(tmp_path / "a.safetensors"), (torch.tensor(field.values[None]), torch.tensor([7]))
    assert_close(fast(*x), run.model(*x), equal_nan=True)
    assert {"network.conv.filters.words", "network.readout.linear.words"} <= fast.state_dict().keys()
