"""Labelled images: IDX files, CIFAR-10, and a folder of pictures per class."""

import gzip
import hashlib
import math
import tarfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lstnet_pl.data.downloads import fetch
from lstnet_pl.data.pictures import Pictures, find_pictures
from lstnet_pl.errors import UserError, first_line, require_choice

_IDX_FILES = "train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"
# The checksums are of the decompressed files, since mirrors compress them differently.
_IDX_SETS = {
    "fashion_mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ),
    "mnist": (
        "https://storage.googleapis.com/cvdf-datasets/mnist",
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
}
_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_CIFAR = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz", "md5:c32a1d4ab5d03f1284b67883e8d87530"
_CLASSES = {
    "fashion_mnist": [
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
        "Coat",
        "Sandal",
        "Shirt",
        "Sneaker",
        "Bag",
        "Ankle boot",
    ],
    "cifar10": ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"],
}


@dataclass(frozen=True, eq=False)
class ImageSet:
    images: np.ndarray | Pictures  # Indexed by an array of numbers, gives (B, H, W, C) uint8.
    labels: np.ndarray
    classes: list[str]
    held_out: np.ndarray  # Whether each image is in the set's own test split.

    def fingerprint(self) -> str:
        content = (self.images.marks if isinstance(self.images, Pictures) else self.images).data
        return hashlib.sha256(f"{zlib.crc32(content)}{self.classes}".encode() + self.labels.tobytes()).hexdigest()


def read_images(name: str | None, path: str | None, size: int) -> ImageSet:
    """A named set, from `path` if given; with no name, the folder of classes at `path`, at `size` pixels square."""
    require_choice("data.name", name, [None, *_IDX_SETS, "cifar10"])
    if name is None:
        return _class_folders(Path(str(path)), size)
    try:
        parts = _cifar(path) if name == "cifar10" else [_idx(file) for file in _idx_files(name, path)]
        images, labels = np.concatenate(parts[::2]), np.concatenate(parts[1::2]).astype(np.int64)
    except UserError:
        raise
    except (OSError, EOFError, ValueError, KeyError, zlib.error, tarfile.TarError) as error:
        raise UserError(f"cannot read {name} from {path} ({first_line(error)}); get a sound copy") from error
    if len(images) != len(labels):
        raise UserError(f"{path} holds {len(images)} images and {len(labels)} labels; get a sound copy")
    classes = _CLASSES.get(name) or [str(label) for label in range(labels.max() + 1)]
    held_out = np.arange(len(labels)) >= len(labels) - len(parts[-1])
    return ImageSet(images.reshape(*images.shape[:3], -1), labels, classes, held_out)


def _idx_files(name: str, path: str | None) -> list[bytes]:
    if path is not None:
        found = [
            sorted(file for file in Path(path).glob(f"{stem.replace('-idx', '?idx')}*") if file.is_file())
            for stem in _IDX_FILES
        ]
        if absent := [stem for stem, files in zip(_IDX_FILES, found) if not files]:
            raise UserError(f"{path} holds no {absent[0]}; give the folder of the four IDX files")
        return [gzip.decompress(f[0].read_bytes()) if f[0].suffix == ".gz" else f[0].read_bytes() for f in found]
    if name == "fashion_mnist" and _DEBIAN_FASHION.is_dir():
        return _idx_files(name, str(_DEBIAN_FASHION))
    address, *checksums = _IDX_SETS[name]
    contents = []
    for stem, checksum in zip(_IDX_FILES, checksums):
        file = fetch(f"{name}/{stem}.gz", f"{address}/{stem}.gz", None)
        try:
            contents.append(gzip.decompress(file.read_bytes()))
        except (OSError, EOFError, zlib.error):
            contents.append(b"")
        if hashlib.sha256(contents[-1]).hexdigest() != checksum:
            raise UserError(f"{file} does not hold what has the hash {checksum}; delete it, and it is downloaded again")
    return contents


def _idx(content: bytes) -> np.ndarray:
    if content[:3] != b"\0\0\x08":
        raise ValueError("it is no IDX file of bytes")
    shape = np.frombuffer(content, ">u4", content[3], 4)
    return np.frombuffer(content, np.uint8, math.prod(shape.tolist()), 4 + shape.nbytes).reshape(shape)


def _cifar(path: str | None) -> list[np.ndarray]:
    """The binary edition, as its archive or unpacked. The Python edition is a pickle, which could run code."""
    names = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
    source = Path(path) if path else fetch("cifar-10-binary.tar.gz", *_CIFAR)
    if source.is_dir():
        contents = {file.name: file.read_bytes() for file in source.rglob("*_batch*.bin")}
    else:
        with tarfile.open(source) as archive:
            contents = {Path(entry.name).name: file.read() for entry in archive if (file := archive.extractfile(entry))}
    records = (np.frombuffer(contents[name], np.uint8).reshape(-1, 3073) for name in names)
    return [part for rows in records for part in (rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), rows[:, 0])]


def _class_folders(root: Path, size: int) -> ImageSet:
    """A folder per class, either in `root` or in its `train` and its `test` (or else `val`)."""
    tests = [folder for name in ("test", "val") if (folder := root / name).is_dir()]
    splits = (
        [root / "train", *tests[:1]] if (root / "train").is_dir() and (tests or _classes(root) == ["train"]) else [root]
    )
    classes = _classes(splits[0])
    if len(classes) < 2:
        raise UserError(
            f"{splits[0]} holds pictures of {len(classes)} classes; give a folder with a subfolder per class"
        )
    if unknown := set(_classes(splits[-1])) - set(classes):
        raise UserError(f"{splits[-1]} has the class {unknown.pop()}, and {splits[0]} has not; remove it")
    found = [
        (file, label, split != splits[0])
        for split in splits
        for label, name in enumerate(classes)
        for file in find_pictures(split / name)
    ]
    files, labels, held_out = zip(*found)
    return ImageSet(Pictures(files, (3, size, size)), np.array(labels), classes, np.array(held_out))


def _classes(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; give one with a subfolder per class")
    return sorted({parts[0] for file in find_pictures(folder) if len(parts := file.relative_to(folder).parts) > 1})


def split_images(images: ImageSet, shares: Sequence[float]) -> list[np.ndarray]:
    """The numbers of the training, validation and test images.

    `shares` of each class validate and, where the set has no test split of its own, test. The cut is the same for
    every seed, so that runs compare.
    """
    rng, split = np.random.default_rng(0), np.where(images.held_out, 2, 0)
    for label in range(len(images.classes)):
        members = rng.permutation(np.flatnonzero((images.labels == label) & ~images.held_out))
        val, test = (math.ceil(share * len(members)) if len(members) > 2 else 0 for share in shares)
        split[members[:val]] = 1
        if not images.held_out.any():
            split[members[val : val + test]] = 2
    numbers = [np.flatnonzero(split == part) for part in range(3)]
    if not all(map(len, numbers)):
        raise UserError(
            f"{len(split)} images leave a split empty; give at least three of a class, or change the shares"
        )
    return numbers
