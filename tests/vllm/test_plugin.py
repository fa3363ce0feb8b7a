"""Finding, choosing and refusing the backends."""

import inspect
import pickle
import runpy
import subprocess
import sys

import pytest
import torch
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.platforms import cuda, current_platform
from vllm.platforms.interface import DeviceCapability
from vllm.plugins import load_general_plugins
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.attention import selector
from vllm.v1.attention.backends.registry import AttentionBackendEnum

import ridgeline.vllm
from ridgeline.vllm import _releases
from serving import engine_config, serve
from tiny_model import DENSE, save_config

NAMES = ["RIDGELINE_MLA", "RIDGELINE_MLA_SPARSE"]


@pytest.fixture(autouse=True)
def plugins():
    load_general_plugins()
    selector._cached_get_attn_backend.cache_clear()


def select(config, head_size=576, dtype=torch.bfloat16, cache="auto", **options):
    with set_current_vllm_config(config):
        return selector.get_attn_backend(head_size, dtype, cache, use_mla=True, **options)


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, **options).stdout.decode()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("flag", ["--attention-backend", "--attention-config.backend"])
def test_one_flag_selects_a_backend(tmp_path, flag, name):
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    arguments = parser.parse_args(["--model", save_config(tmp_path, DENSE), "--skip-tokenizer-init", flag, name])
    config = EngineArgs.from_cli_args(arguments).create_engine_config()
    assert select(config, use_sparse="SPARSE" in name).get_name() == name


def test_a_draft_model_can_name_it(tmp_path):
    speculation = {"method": "mtp", "num_speculative_tokens": 1, "attention_backend": "RIDGELINE_MLA"}
    config = engine_config(tmp_path, speculative_config=speculation)
    assert config.speculative_config.attention_backend is AttentionBackendEnum.RIDGELINE_MLA


def test_it_is_never_chosen_unasked_and_displaces_nothing():
    ours = {AttentionBackendEnum[name] for name in NAMES}
    candidates = cuda._get_backend_priorities(use_mla=True, device_capability=DeviceCapability(9, 0))
    assert candidates
    assert not ours & set(candidates)
    assert not [backend for backend in AttentionBackendEnum if backend.is_overridden()]
    ridgeline.vllm.register()
    assert ours == {AttentionBackendEnum[name] for name in NAMES}


def test_a_spawned_engine_reads_its_configuration_and_loads_no_kernels(tmp_path):
    code = (
        "import pickle, sys; name = pickle.load(sys.stdin.buffer).attention_config.backend.name;"
        "print(name, *sorted(module for module in sys.modules if module.startswith('ridgeline')))"
    )
    printed = python(code, input=pickle.dumps(engine_config(tmp_path)))
    modules = "ridgeline ridgeline._errors ridgeline.vllm ridgeline.vllm._fixed_lists ridgeline.vllm._releases"
    assert printed.splitlines()[-1] == f"RIDGELINE_MLA {modules}"


@pytest.mark.parametrize("name", NAMES)
def test_overrides_fit_what_they_override(name):
    backend = AttentionBackendEnum[name].get_class()
    for cls in (backend, backend.get_builder_cls(), backend.get_impl_cls()):
        assert not inspect.isabstract(cls)
        for member in vars(cls).keys() - {"_abc_impl"}:
            if member.startswith("__"):
                continue
            base = cls.__base__
            assert hasattr(base, member) or member in base.__annotations__, f"vLLM has no {member}"
            if inspect.isroutine(getattr(cls, member)):
                ours, theirs = (inspect.signature(getattr(owner, member)).parameters.values() for owner in (cls, base))
                assert [(each.name, each.kind) for each in ours] == [(each.name, each.kind) for each in theirs]


@pytest.mark.parametrize(
    ("sparse", "options", "message"),
    [
        (False, {"use_sparse": True}, "Pass --attention-backend RIDGELINE_MLA_SPARSE"),
        (False, {"cache": "float16"}, "Pass --kv-cache-dtype auto"),
        (False, {"cache": "fp8_ds_mla", "dtype": torch.float16}, "Pass --kv-cache-dtype fp8'"),
        (False, {"cache": "fp8_e5m2"}, "kv_cache_dtype not supported"),
        (False, {"head_size": 192}, "head_size not supported"),
        (False, {"has_sliding_window": True}, "sliding window not supported"),
        (False, {"has_sink": True}, "sinks not supported"),
        (True, {}, "Pass --attention-backend RIDGELINE_MLA"),
        (True, {"use_sparse": True, "dtype": torch.float16}, "'dtype not supported"),
    ],
)
def test_the_selector_says_why_not(tmp_path, sparse, options, message):
    with pytest.raises(ValueError, match=message):
        select(engine_config(tmp_path, sparse), **options)


@pytest.mark.parametrize("sparse", [False, True])
def test_other_gpus_are_refused(tmp_path, monkeypatch, sparse):
    config = engine_config(tmp_path, sparse)
    monkeypatch.setattr(type(current_platform), "get_device_capability", lambda *_: DeviceCapability(10, 0))
    with pytest.raises(ValueError, match="compute capability not supported"):
        select(config, use_sparse=sparse)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("feature", "reason"), [("use_pcp", "PCP"), ("use_hisparse", "HiSparse")])
def test_untested_features_are_refused(name, feature, reason):
    layer = selector.AttentionSelectorConfig(576, torch.bfloat16, "auto", None, True, use_sparse="SPARSE" in name)
    if feature not in layer._fields:
        pytest.skip("this release lacks it")
    backend, options = AttentionBackendEnum[name].get_class(), layer._asdict() | {feature: True}
    reasons = backend.validate_configuration(device_capability=DeviceCapability(9, 0), **options)
    assert reasons == [f"{reason} not supported"]


def test_sparse_attention_does_not_claim_batch_invariance(tmp_path, monkeypatch):
    config = engine_config(tmp_path, sparse=True)
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    with pytest.raises(ValueError, match="batch invariance not supported"):
        select(config, use_sparse=True)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_width_that_only_adds_up_is_refused(tmp_path, sparse):
    message = "kv_lora_rank/qk_rope_head_dim is 448/64; RIDGELINE_MLA.* takes 512/64 or 512/0"
    with (
        pytest.raises(ridgeline.InputError, match=message),
        serve(tmp_path, sparse=sparse, model={"kv_lora_rank": 448}),
    ):
        pass


@pytest.mark.parametrize("sparse", [False, True])
def test_an_older_release_is_refused_when_asked_for(tmp_path, monkeypatch, sparse):
    config = engine_config(tmp_path, sparse)
    monkeypatch.setattr(_releases, "version", lambda package: "0.33.1")
    monkeypatch.delitem(sys.modules, config.attention_config.backend.get_path(include_classname=False), raising=False)
    with pytest.raises(ValueError, match=r"vllm is 0\.33\.1; .* Install 'vllm==0\.36\.\*'"):
        select(config, use_sparse=sparse)


def imported_as_if_newer(module, monkeypatch):
    monkeypatch.setattr(_releases, "version", lambda package: "0.37.0rc1")
    return runpy.run_module(f"ridgeline.vllm.{module}")


@pytest.mark.parametrize("module", ["_dense", "_sparse", "_steps", "_install"])
def test_a_newer_release_that_changes_nothing_is_served(module, monkeypatch):
    assert imported_as_if_newer(module, monkeypatch)


@pytest.mark.parametrize(
    ("module", "changed"),
    [
        ("_dense", "model_executor.layers.attention.mla_attention.MLACommonImpl.forward_mqa"),
        ("_steps", "v1.attention.backend.AttentionMetadataBuilder.build"),
        ("_install", "model_executor.models.deepseek_v2.DeepseekV2DecoderLayer.forward"),
    ],
)
def test_a_newer_release_is_refused_for_what_it_changes(module, changed, monkeypatch):
    monkeypatch.setattr(f"vllm.{changed}", python)
    with pytest.raises(ImportError, match=r"vllm is 0\.37\.0rc1, which has changed"):
        imported_as_if_newer(module, monkeypatch)
