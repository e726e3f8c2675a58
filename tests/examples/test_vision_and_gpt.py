"""The convolutional and GPT examples, run briefly on made-up data as a user runs them."""

import gzip
import re
import struct

import numpy as np

from tests.examples.test_recurrent_examples import output_of


def write_lit_rows(folder):
    """Images in the files of Fashion-MNIST, whose class is the row that is lit."""
    random = np.random.default_rng(0)
    for prefix, count in (("train", 160), ("t10k", 40)):
        labels, images = random.integers(10, size=count, dtype="uint8"), random.integers(60, size=(count, 28, 28))
        images[np.arange(count), 2 * labels + 4] = 255
        for name, array in (("images-idx3", images.astype("uint8")), ("labels-idx1", labels)):
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            (folder / f"{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))


def test_the_convolutional_classifier_learns_which_row_is_lit(tmp_path):
    write_lit_rows(tmp_path)
    output = output_of("fashion_mnist.py", tmp_path, "--data", ".", "--epochs", "2", "--batch-size", "8")
    assert float(re.search(r"Test accuracy: (.*)%", output)[1]) >= 90


def test_the_small_gpt_learns_a_text_and_writes_beyond_its_context(tmp_path):
    (tmp_path / "text.txt").write_text("Die Größe zählt.\r\n" * 100, encoding="utf-8-sig")
    sizes = ["--layers", "1", "--dim", "32", "--context", "8", "--steps", "300", "--rate", "0.01"]
    output = output_of("small_gpt.py", tmp_path, "text.txt", *sizes)
    assert float(re.search(r"Validation loss: (\S+)", output)[1]) < 0.1
    assert output.count("Größe zählt") > 20
