"""Write weights, inputs and the outputs of the reference implementations to the directory given as argument.

The segmenter, NeXt-SoftDBoF, the losses and the EMA are computed here from the paper's formulas, in NumPy.
"""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer

OUTPUT_DIRECTORY = Path(sys.argv[1])
OCR, SPEECH = "限时优惠 50% OFF Fresh Cola", "Grab yours today, 欢迎光临!"
torch.manual_seed(0)
torch.set_num_threads(1)
rng = np.random.default_rng(0)


def save_tensors(name, tensors):
    (OUTPUT_DIRECTORY / name).parent.mkdir(exist_ok=True)
    save_file(
        {key: torch.as_tensor(value).detach().contiguous().clone() for key, value in tensors.items()},
        OUTPUT_DIRECTORY / name,
    )


def calibrate_batch_norms(model, *inputs):
    """Set realistic batch norm gains and statistics, so that every randomly initialized layer affects the output."""
    for module in model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0
            module.weight.data.uniform_(0.2, 0.6)
            module.bias.data.normal_(0.2, 0.1)
    model.train()(*inputs)
    model.eval()


def generate_pixels(sample_count, frame_count, size):
    coarse = torch.rand(sample_count, 3, frame_count, 6, 6)
    smooth = torch.nn.functional.interpolate(coarse, (frame_count, size, size), mode="trilinear")
    return (smooth * 225 + torch.rand_like(smooth) * 30).to(torch.uint8).movedim(1, -1)


def normalize_pixels(pixels, mean, std):
    return ((pixels / 255 - torch.tensor(mean)) / torch.tensor(std)).movedim(-1, 1).contiguous()


def write_backbone_references():
    for name, size in [
        ("resnet101", 64),
        ("resnet34", 64),
        ("efficientnet_b4", 64),
        ("efficientnet_b5", 64),
        ("tf_efficientnet_b4", 76),
        ("resnet18.a1_in1k", 224),
    ]:
        is_pretrained = "." in name
        model = timm.create_model(name, pretrained=is_pretrained, num_classes=0).eval()
        config, pixels = model.pretrained_cfg, generate_pixels(2 if is_pretrained else 8, 1, size)
        inputs = normalize_pixels(pixels, config["mean"], config["std"])[:, :, 0]
        if not is_pretrained:
            calibrate_batch_norms(model, inputs)
            save_tensors(f"{name}/model.safetensors", model.state_dict())
            (OUTPUT_DIRECTORY / name / "config.json").write_text(
                json.dumps({"architecture": name, "pretrained_cfg": config})
            )
        save_tensors(f"{name}.safetensors", {"pixels": pixels[:2], "features": model(inputs[:2])})

    # pytorchvideo's imports compile a few losses with TorchScript, which PyTorch has dropped.
    torch.jit.script = lambda function: function
    from pytorchvideo.models.hub import slowfast_r50
    from pytorchvideo.models.slowfast import create_slowfast

    # R18 runs at the pretrained input size, where the head's pooling window is smaller than the feature maps.
    for name, model, size in [
        ("slowfast_r50", slowfast_r50(head_pool_kernel_sizes=((8, 2, 2), (32, 2, 2))), 64),
        ("slowfast_r18", create_slowfast(model_depth=18), 256),
    ]:

        def split_pathways(pixels):
            clip = normalize_pixels(pixels, [0.45] * 3, [0.225] * 3)
            return [clip.index_select(2, torch.linspace(0, 31, 8).long()), clip]

        calibrate_batch_norms(torch.nn.Sequential(*model.blocks[:5]), split_pathways(generate_pixels(2, 32, 64)))
        save_tensors(f"{name}/model.safetensors", model.state_dict())
        model.blocks[-1].proj = torch.nn.Identity()
        pixels = generate_pixels(1, 32, size)
        save_tensors(f"{name}.safetensors", {"pixels": pixels, "features": model.eval()(split_pathways(pixels))})


def write_bert_references():
    for name in ["google-bert/bert-base-multilingual-cased", "sentence-transformers/all-MiniLM-L6-v2"]:
        pair = AutoTokenizer.from_pretrained(name)(OCR, SPEECH, return_tensors="pt", return_token_type_ids=True)
        ids, types = pair["input_ids"][:, :-1], pair["token_type_ids"][:, :-1]
        hidden = AutoModel.from_pretrained(name).eval()(input_ids=ids, token_type_ids=types).last_hidden_state
        save_tensors(
            f"{name.split('/')[1]}.safetensors", {"ids": ids[0], "first": hidden[:, 0], "mean": hidden.mean(1)}
        )


def generate_weights(**shapes):
    return {name.replace("__", "."): rng.normal(0, 0.3, shape).astype("f4") for name, shape in shapes.items()}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def write_tcn_references():
    step_count, width = 45, 4
    weights = generate_weights(
        features__weight=(width, 6),
        features__bias=width,
        cues__weight=(width, 2),
        cues__bias=width,
        plain__weight=(width, width, 3),
        plain__bias=width,
        classifier__weight=(1, width),
        classifier__bias=1,
        standard_features__mean=6,
        standard_features__scale=6,
        standard_cues__mean=2,
        standard_cues__scale=2,
        x=(step_count, 6),
        c=(step_count, 2),
    )
    for layer in range(8):
        weights |= generate_weights(
            **{f"dilated__{layer}__weight": (width, width, 3), f"dilated__{layer}__bias": width}
        )

    def convolve(hidden, name, dilation):
        input_indices = [[(k, t + (k - 1) * dilation) for k in range(3)] for t in range(step_count)]
        sums = [
            sum(weights[f"{name}.weight"][:, :, k] @ hidden[index] for k, index in taps if 0 <= index < step_count)
            for taps in input_indices
        ]
        return np.maximum(np.array(sums) + weights[f"{name}.bias"], 0)

    hidden = sum(
        ((values - weights[f"standard_{name}.mean"]) * weights[f"standard_{name}.scale"]) @ weights[f"{name}.weight"].T
        + weights[f"{name}.bias"]
        for name, values in [("features", weights["x"]), ("cues", weights["c"])]
    )
    for layer, dilation in enumerate([1, 2, 4, 8] * 2):
        hidden = hidden + convolve(hidden, f"dilated.{layer}", dilation)
    logits = convolve(hidden, "plain", 1) @ weights["classifier.weight"][0] + weights["classifier.bias"]
    save_tensors("segmenter.safetensors", weights | {"logits": logits})


def write_dbof_references():
    n, expanded_dim, group_count, cluster_count = 5, 10, 3, 4
    weights = generate_weights(
        expand__weight=(expanded_dim, n),
        expand__bias=expanded_dim,
        attention__weight=(group_count, expanded_dim),
        attention__bias=group_count,
        assignment__weight=(group_count * cluster_count, expanded_dim),
        assignment__bias=group_count * cluster_count,
        x=(7, n),
    )
    w_gk, b_gk = (
        weights["assignment.weight"].reshape(group_count, cluster_count, expanded_dim),
        weights["assignment.bias"].reshape(group_count, cluster_count),
    )
    y = np.zeros(cluster_count, "f4")
    for x in weights["x"]:
        expanded = weights["expand.weight"] @ x + weights["expand.bias"]
        for g in range(group_count):
            alpha_g = sigmoid(weights["attention.weight"][g] @ expanded + weights["attention.bias"][g])
            powers = [np.exp(w_gk[g, k] @ expanded + b_gk[g, k]) for k in range(cluster_count)]
            y += [alpha_g * power / sum(powers) for power in powers]
    save_tensors("dbof.safetensors", weights | {"y": y})


def write_loss_and_optimizer_references():
    logits, targets = rng.normal(0, 3, (5, 4)), rng.integers(0, 2, (5, 4)).astype("f8")
    true_probability = np.where(targets == 1, sigmoid(logits), 1 - sigmoid(logits))
    tensors = {
        "logits": logits,
        "targets": targets,
        "bce": -np.log(true_probability).sum(1).mean(keepdims=True),
        "focal": -((1 - true_probability) ** 2 * np.log(true_probability)).sum(1).mean(keepdims=True),
        "start": torch.randn(2, 6),
    }
    for name, create_optimizer in [
        ("adam", torch.optim.Adam),
        ("sgd", lambda groups: torch.optim.SGD(groups, momentum=0.9)),
    ]:
        weights = [row.clone().requires_grad_() for row in tensors["start"]]
        optimizer = create_optimizer(
            [{"params": [weights[index]], "lr": [0.01, 0.1][index], "weight_decay": 0.01} for index in (0, 1)]
        )
        average = tensors["start"].numpy()
        for _ in range(20):
            optimizer.zero_grad()
            (weights[0] * weights[1]).sin().sum().backward()
            optimizer.step()
            average = 0.9 * average + 0.1 * torch.stack(weights).detach().numpy()
        tensors |= {name: torch.stack(weights), f"{name}_average": average}
    save_tensors("learning.safetensors", tensors)


with torch.no_grad():
    write_backbone_references()
    write_bert_references()
write_tcn_references()
write_dbof_references()
write_loss_and_optimizer_references()
