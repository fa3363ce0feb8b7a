import copy
import importlib
import sys

import pytest
import torch
import transformers

from cases import BF16
from device import DEVICE, ON_GPU
from ridgeline import InputError, hf

VOCABULARY = 256
YARN = {
    "rope_type": "yarn",
    "rope_theta": 10000.0,
    "factor": 40.0,
    "original_max_position_embeddings": 64,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
}


def random_model(device=DEVICE, **changes):
    """V3's attention (128 heads of 128 + 64 over a latent of 512) in a small model. The emulator gets 16 heads."""
    heads = dict.fromkeys(["num_attention_heads", "num_key_value_heads"], 128 if ON_GPU else 16)
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 256, "intermediate_size": 256, "max_position_embeddings": 2560}
    config = transformers.DeepseekV3Config(num_hidden_layers=2, initializer_range=0.04, **sizes | heads | changes)
    torch.manual_seed(4)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=BF16).eval()


@pytest.fixture
def kernel_calls(monkeypatch):
    calls, decode = [], hf.mla_decode
    monkeypatch.setattr(
        hf, "mla_decode", lambda q, *rest, **options: calls.append(q.shape[1]) or decode(q, *rest, **options)
    )
    return calls


def left_padded(paddings, length):
    tokens = torch.randint(VOCABULARY, (len(paddings), length), device=DEVICE)
    return tokens, (torch.arange(length, device=DEVICE) >= torch.tensor(paddings, device=DEVICE)[:, None]).long()


@torch.no_grad()
def logits_after_prompt(model, tokens, mask, ends):
    cache, positions, logits = transformers.DynamicCache(), (mask.cumsum(1) - 1).clamp(min=0), []
    for start, end in zip([0, *ends], ends, strict=False):
        logits.append(model(tokens[:, start:end], mask[:, :end], positions[:, start:end], cache).logits)
    return torch.cat(logits[1:], dim=1).double()


@pytest.mark.parametrize(
    "changes",
    [{}, {"rope_parameters": YARN}, {"rope_interleave": False, "q_lora_rank": None}],
    ids=["plain", "yarn", "lite"],
)
def test_logits_are_as_close_to_fp32_as_the_stock_models(changes, kernel_calls, monkeypatch):
    monkeypatch.setattr(hf, "_SPARE_TOKENS", 2)
    stock = random_model(**changes)
    problem = (*left_padded([0, 37, 88], 100), [90, 91, 92, 96, 97, 98, 99, 100])
    exact = logits_after_prompt(copy.deepcopy(stock).float(), *problem)
    stock_error = (logits_after_prompt(stock, *problem) - exact).norm(dim=-1).max()
    error = (logits_after_prompt(hf.absorb(hf.absorb(stock)), *problem) - exact).norm(dim=-1).max()
    assert kernel_calls == [1] * 4 + [4] * 2 + [1] * 8
    assert error <= 1.5 * stock_error <= 0.1 * exact.norm(dim=-1).min()


@pytest.mark.parametrize("beams", [1, 3])
def test_generate_scores_its_tokens_as_the_stock_model_does(beams, kernel_calls):
    stock = random_model(eos_token_id=None, pad_token_id=0)
    tokens, mask = left_padded([0, 11], 20)
    model = hf.absorb(copy.deepcopy(stock))
    options = {"max_new_tokens": 6, "num_beams": beams, "return_dict_in_generate": True, "output_scores": True}
    result = model.generate(tokens, attention_mask=mask, do_sample=False, **options)
    scores = model.compute_transition_scores(result.sequences, result.scores, result.get("beam_indices"), beams == 1)
    assert len(kernel_calls) == 5 * 2

    mask = torch.nn.functional.pad(mask, (0, 6), value=1)
    logits = logits_after_prompt(stock, result.sequences, mask, [19, 25])
    expected = logits.log_softmax(-1).gather(-1, result.sequences[:, 20:, None]).squeeze(-1)
    torch.testing.assert_close(scores.double(), expected, atol=0.06, rtol=0)


def test_the_cache_layer_follows_the_stock_one():
    stock = transformers.cache_utils.DynamicLayer()
    stock.update(torch.randn(2, 1, 5, 8), torch.randn(2, 1, 5, 4))
    ours = hf._LatentLayer(copy.deepcopy(stock))
    changes = [("crop", -2), ("reorder_cache", torch.tensor([1, 1])), ("batch_repeat_interleave", 2), ("crop", 0)]
    for method, argument in [*changes, ("batch_select_indices", slice(2)), *changes]:
        new = torch.randn(len(stock.keys), 1, 3, 12).split(8, dim=-1)
        torch.testing.assert_close(ours.update(*new), stock.update(*new), atol=0, rtol=0)
        assert torch.equal(ours.tokens[:, :, : stock.get_seq_length()], torch.cat([stock.keys, stock.values], -1))
        for layer in (ours, stock):
            getattr(layer, method)(argument)


def test_what_is_unsupported_is_refused():
    model = hf.absorb(random_model("cpu", num_attention_heads=2, num_key_value_heads=2))
    token = torch.zeros(1, 1, dtype=torch.int64)
    with pytest.raises(InputError, match="model is a Linear"):
        hf.absorb(model.lm_head)
    with pytest.raises(InputError, match="The cache is a StaticCache"):
        model(token, past_key_values=transformers.StaticCache(model.config, max_cache_len=8))
    with pytest.raises(InputError, match="no backward"):
        model(token, past_key_values=model(token).past_key_values)
    with torch.no_grad(), pytest.raises(InputError, match="attention_mask must be"):
        model(token, torch.ones(1, 1, 1, 2), past_key_values=model(token).past_key_values)
    with torch.no_grad(), pytest.raises(InputError, match=r"kv_b_proj is a Linear of torch\.float32"):
        model.float()(token, past_key_values=model(token).past_key_values)


def test_another_version_is_refused(monkeypatch):
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "4.57.1")
    monkeypatch.delitem(sys.modules, "ridgeline.hf")
    with pytest.raises(ImportError, match=r"transformers is 4\.57\.1"):
        importlib.import_module("ridgeline.hf")
