"""Finding the files of a pretrained model."""

import json
from pathlib import Path


def model_file(model, name):
    """A file in a folder or, if there is no such folder, in the repository of that name on the Hugging Face hub."""
    if Path(model).is_dir():
        return Path(model, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(str(model), name))


def model_config(model):
    return json.loads(model_file(model, "config.json").read_bytes())
