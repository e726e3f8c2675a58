"""scikit-learn's 8 × 8 digits, and pictures of them, for rbm.py and vae.py."""

import math

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits


def digits():
    """1,500 training images and 297 held-out ones, as rows of 64 values from 0 to 1."""
    images = np.random.default_rng(0).permutation(load_digits().data / 16).astype("float32")
    return images[:1500], images[1500:]


def save_grids(path, groups):
    """Draw each group of images as a square grid, under its title."""
    figure = Figure(figsize=(4 * len(groups), 4.3), layout="tight")
    for axes, (title, images) in zip(figure.subplots(1, len(groups)), groups.items(), strict=True):
        side = math.ceil(math.sqrt(len(images)))
        tiles = np.full((side * side, 9, 9), np.nan)
        tiles[: len(images), :8, :8] = images.reshape(-1, 8, 8)
        axes.imshow(tiles.reshape(side, side, 9, 9).swapaxes(1, 2).reshape(9 * side, 9 * side), cmap="gray")
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path)
    print(f"Wrote {path}")
