"""A checkpoint with random weights as DeepSeek publishes them, and what transformers makes of it in fp32."""

import re

import torch
import transformers
from safetensors.torch import load_file, save_file

from device import DEVICE
from tiny_model import save_config

FP8 = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
QUANTISED = re.compile(r"(?<!weights)_proj(_with_mqa)?\.weight|\.w(k|q_b)\.weight")


def quantised(weight):
    """With scales that are powers of two, bf16 holds exactly what the fp8 stands for."""
    rows, columns = weight.shape
    blocks = torch.nn.functional.pad(weight.float(), (0, 0, 0, -rows % 128)).view(-1, 128, columns // 128, 128)
    scales = (blocks.abs().amax((1, 3), keepdim=True) / 448).log2().ceil().exp2()
    values = (blocks / scales).to(torch.float8_e4m3fn)
    weight.copy_((values.float() * scales).view(-1, columns)[:rows])
    return values.view(-1, columns)[:rows].clone(), scales[:, 0, :, 0].contiguous()


def with_draft_layer(weights, config):
    last, hidden = config["num_hidden_layers"] - 1, config["hidden_size"]
    old = f"model.layers.{last}."
    draft = {name.removeprefix(old): each for name, each in weights.items() if name.startswith(old)}
    draft |= dict.fromkeys(["enorm.weight", "hnorm.weight", "shared_head.norm.weight"], weights["model.norm.weight"])
    draft["embed_tokens.weight"] = weights["model.embed_tokens.weight"]
    draft["shared_head.head.weight"] = weights["lm_head.weight"]
    # It passes the token's embedding on, so that some drafts are accepted.
    draft["eh_proj.weight"] = torch.eye(hidden, 2 * hidden, dtype=torch.bfloat16)
    return weights | {f"model.layers.{last + 1}.{name}": each.clone() for name, each in draft.items()}


class Checkpoint:
    def __init__(self, folder, config, fp8=False):
        torch.manual_seed(1)
        plain = folder / "plain"
        # Some releases of vLLM change what transformers' Auto classes give.
        kind = getattr(transformers, config["architectures"][0])
        with torch.device(DEVICE):
            model = kind(kind.config_class.from_pretrained(save_config(plain, config))).bfloat16()
        for name, weight in model.state_dict().items():
            spread = 0.1 if weight.dim() == 1 else 1 if "embed" in name else weight.shape[-1] ** -0.5
            # Larger queries sharpen the attention, so that it makes a difference.
            weight.normal_("norm.weight" in name, spread * (2 if "q_b_proj" in name else 1))
        model.save_pretrained(plain)

        weights = load_file(plain / "model.safetensors")
        stored = dict(weights)
        for name in filter(QUANTISED.search, weights) if fp8 else ():
            stored[name], stored[f"{name}_scale_inv"] = quantised(weights[name])
        save_file({name: each.clone() for name, each in weights.items()}, plain / "model.safetensors")
        self.path = save_config(folder / "served", config | ({"quantization_config": FP8} if fp8 else {}))
        save_file(with_draft_layer(stored, config), folder / "served" / "model.safetensors")
        self.model = kind.from_pretrained(
            plain, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
        ).to(DEVICE)

    @torch.no_grad()
    def logprobs(self, tokens):
        """[len(tokens), vocabulary]: of the token after each."""
        logits = self.model(torch.tensor([tokens], device=DEVICE), use_cache=False).logits
        torch.cuda.empty_cache()  # Engines share the card.
        return logits[0].log_softmax(-1).cpu()
