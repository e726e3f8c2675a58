"""The GAN, the RBM and the autoencoder, run as a user runs them, but for fewer epochs."""

import re
import subprocess
import sys
from pathlib import Path

from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"


def last_figures(name, folder, *arguments):
    """The numbers on the line before the one that names the picture."""
    command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    with Image.open(folder / f"{name}.png") as picture:
        assert picture.convert("L").getextrema()[0] < 100
    return [float(number) for number in re.findall(r"-?\d+\.\d+", output.splitlines()[-2])]


def test_the_gan_covers_all_modes_of_the_ring(tmp_path):
    *shares, total = last_figures("gan", tmp_path, "--epochs=45")
    assert len(shares) == 8 and min(shares) >= 5 and total >= 80


def test_the_rbm_clearly_beats_independent_pixels(tmp_path):
    exact, independent = last_figures("rbm", tmp_path, "--epochs=40", "--hidden=12")
    assert 0 > exact > independent + 3


def test_the_autoencoder_beats_the_mean_image(tmp_path):
    # Predicting each pixel's mean over the training images costs 27.1 nats on the held-out ones.
    (bound,) = last_figures("vae", tmp_path, "--epochs=40")
    assert bound < 27.1 - 1
