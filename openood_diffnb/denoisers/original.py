"""The DiffNB authors' checkpoints (the original DDIM layout) as diffusers UNets."""

import re
from pathlib import Path
from typing import Any

from ..core.checkpoints import read_checkpoint
from ..core.errors import DiffNBError

# The file does not record its image size; the authors publish CIFAR models only.
IMAGE_SIZE = 32
_RENAMES = (
    (r"^temb\.dense\.(\d)", lambda m: f"time_embedding.linear_{int(m[1]) + 1}"),
    (r"^label_emb", "class_embedding"),
    (r"^norm_out", "conv_norm_out"),
    (r"^mid\.block_(\d)", lambda m: f"mid_block.resnets.{int(m[1]) - 1}"),
    (r"^mid\.attn_1", "mid_block.attentions.0"),
    (r"^down\.", "down_blocks."),
    (r"\.block\.", ".resnets."),
    (r"\.attn\.", ".attentions."),
    (r"\.(down|up)sample\.", r".\1samplers.0."),
    (r"\.temb_proj", ".time_emb_proj"),
    (r"\.nin_shortcut", ".conv_shortcut"),
    (r"\.norm\.", ".group_norm."),
    (r"\.([qkv])\.", r".to_\1."),
    (r"\.proj_out", ".to_out.0"),
)


def _rename(name: str, levels: int) -> str:
    name = re.sub(r"^up\.(\d+)", lambda m: f"up_blocks.{levels - 1 - int(m[1])}", name)
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def convert_original(path: Path) -> Any:
    from diffusers import UNet2DModel

    try:
        state = read_checkpoint(path, anchor="temb.dense.0.weight")
    except DiffNBError as error:
        raise DiffNBError(
            f"{error}. A file must be in the original DDIM layout; other denoisers are given as "
            "a diffusers folder or a hub name"
        ) from error
    blocks = [m for name in state if (m := re.match(r"down\.(\d+)\.block\.(\d+)\.", name))]
    levels, layers = (max(int(match[group]) for match in blocks) + 1 for group in (1, 2))
    prefixes = ["Attn" * (f"down.{level}.attn.0.q.weight" in state) for level in range(levels)]
    unet = UNet2DModel(
        sample_size=IMAGE_SIZE,
        in_channels=state["conv_in.weight"].shape[1],
        out_channels=len(state["conv_out.weight"]),
        block_out_channels=[len(state[f"down.{i}.block.0.conv2.weight"]) for i in range(levels)],
        layers_per_block=layers,
        down_block_types=[f"{prefix}DownBlock2D" for prefix in prefixes],
        up_block_types=[f"{prefix}UpBlock2D" for prefix in reversed(prefixes)],
        num_class_embeds=len(state.get("label_emb.weight", ())) or None,
        attention_head_dim=None,
        downsample_padding=0,
        flip_sin_to_cos=False,
        freq_shift=1,
        norm_eps=1e-6,
    )
    renamed = {_rename(name, levels): weight for name, weight in state.items()}
    # Attention uses 1 × 1 convolutions there and linear layers here.
    renamed = {
        k: v.squeeze((2, 3)) if ".to_" in k and v.ndim == 4 else v for k, v in renamed.items()
    }
    try:
        unet.load_state_dict(renamed)
    except RuntimeError as error:
        raise DiffNBError(f"{path} does not fit the DDIM UNet: {error}") from error
    return unet
