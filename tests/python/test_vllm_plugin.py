"""The plugin beside a vLLM too old to take new backends, which is then of no concern to it."""

import sys
import types
import warnings

import pytest

import ridgeline.vllm


@pytest.fixture(params=[None, types.SimpleNamespace(AttentionBackendEnum=object)], ids=["no registry", "a fixed one"])
def old_vllm(request, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm.v1.attention.backends.registry", request.param)
    monkeypatch.setattr(ridgeline.vllm._releases, "version", lambda package: "0.11.0")


def test_it_is_silent_unless_asked_for(old_vllm, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["vllm", "serve", "model"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ridgeline.vllm.register()
    assert not caught


def test_it_names_the_version_to_install(old_vllm, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["vllm", "serve", "model", "--attention-backend=ridgeline_mla"])
    with pytest.warns(UserWarning, match=r"vllm is 0\.11\.0; .* Install 'vllm==0\.36\.\*'"):
        ridgeline.vllm.register()
