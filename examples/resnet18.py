"""Classify pictures with a ResNet-18 that was trained on ImageNet, loaded from timm's weights."""

import argparse

import numpy as np
from pretrained import model_config, model_file

from bricks import Model, function, nn, tensor as T
from bricks.serialization import load_parameters

EPSILON = 1e-5
NORM_NAMES = {
    "weight": "batch_norm_scale",
    "bias": "batch_norm_shift",
    "running_mean": "population_mean",
    "running_var": "population_stdev",
}


def unit(size, filters, step, names):
    """PyTorch does not flip filters."""
    options = {"step": step, "border_mode": "half", "use_bias": False, "filter_flip": False}
    convolution = nn.Convolutional(size, filters, name=names[0], **options)
    return [convolution, nn.SpatialBatchNormalization(epsilon=EPSILON, name=names[1])]


def block(filters, step, name):
    first, second = unit(3, filters, step, ["conv1", "bn1"]), unit(3, filters, 1, ["conv2", "bn2"])
    shortcut = nn.ConvolutionalSequence(unit(1, filters, step, "01"), name="downsample") if step > 1 else None
    return nn.Residual(nn.ConvolutionalSequence([*first, nn.Rectifier(), *second], name="branch"), shortcut, name=name)


def resnet18(classes):
    """The bricks have PyTorch's names. Images may have any size."""
    layers = [*unit(7, 64, 2, ["conv1", "bn1"]), nn.Rectifier(), nn.MaxPooling(3, step=2, padding=1)]
    for stage, filters in enumerate([64, 128, 256, 512], 1):
        for i in range(2):
            layers += [block(filters, 2 if stage > 1 and i == 0 else 1, f"layer{stage}.{i}"), nn.Rectifier()]
    body, head = nn.ConvolutionalSequence(layers, num_channels=3, name="body"), nn.Linear(512, classes, name="fc")
    return lambda images: head.apply(body.apply(images).mean(axis=(2, 3)))


def converted(name, value):
    """An entry of PyTorch's state as our path and array."""
    layer, _, kind = name.rpartition(".")
    if layer == "fc":
        return ("/fc.W", value.T) if kind == "weight" else ("/fc.b", value)
    parts = layer.split(".")
    if layer.startswith("layer"):
        parts = [".".join(parts[:2]), *([] if "downsample" in parts else ["branch"]), *parts[2:]]
    path = "/".join(["/body", *parts])
    if value.ndim == 4:
        return f"{path}.W", value
    value = np.sqrt(value + EPSILON) if kind == "running_var" else value
    return f"{path}.{NORM_NAMES[kind]}", value[:, None, None]


def load(model):
    """A function from normalised images to logits."""
    images = T.tensor4("images")
    logits = resnet18(model_config(model)["num_classes"])(images)
    state = load_parameters(model_file(model, "model.safetensors"), exclude=lambda name: "num_batches_tracked" in name)
    Model(logits).set_parameter_values(dict(converted(*entry) for entry in state.items()))
    return function([images], logits)


def prepared(path, settings):
    """A picture's central square, as the model was trained to see it."""
    from PIL import Image, ImageOps

    side = settings["input_size"][-1]
    with Image.open(path) as file:
        upright = ImageOps.exif_transpose(file).convert("RGB")
    square = ImageOps.fit(upright, [int(side / settings["crop_pct"])] * 2, Image.Resampling.BICUBIC)
    margin = (square.width - side) // 2
    pixels = np.asarray(square)[margin : margin + side, margin : margin + side] / 255
    return ((pixels - settings["mean"]) / settings["std"]).transpose(2, 0, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument(
        "--labels", default="microsoft/resnet-50", help="a model whose config.json names the classes, or '' for numbers"
    )
    options = parser.parse_args()
    classify, settings = load(options.model), model_config(options.model)["pretrained_cfg"]
    names = model_config(options.labels)["id2label"] if options.labels else {}
    for path in options.pictures:
        (logits,) = classify(prepared(path, settings)[None])
        probabilities = np.exp(logits - np.logaddexp.reduce(logits))
        print(path)
        for label in np.argsort(-logits)[:5]:
            print(f"  {probabilities[label]:6.1%}  {names.get(str(label), label)}")


if __name__ == "__main__":
    main()
