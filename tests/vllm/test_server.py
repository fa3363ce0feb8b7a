"""`vllm serve` with Ridgeline's worker, on loopback."""

import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from checkpoint import Checkpoint
from tiny_model import MODELS

pytestmark = pytest.mark.gpu

REQUESTS_PER_ROUND = 1000
START_SECONDS = 300


class Memory:
    def allocated_bytes(self):
        import torch

        return {"bytes": torch.cuda.memory_allocated()}


@pytest.fixture(params=["V3", "V3.2"])
def server(request, tmp_path):
    path = Checkpoint(tmp_path, MODELS[request.param], fp8=True).path
    words = models.WordLevel({f"w{index}": index for index in range(1024)}, "w0")
    PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words)).save_pretrained(path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = (
        f"--host 127.0.0.1 --port {port} --worker-cls ridgeline.vllm.Worker --worker-extension-cls test_server.Memory "
        "--max-num-seqs 32 --max-num-batched-tokens 2048 --gpu-memory-utilization 0.02 "
        "--kv-cache-memory-bytes 60000000 --disable-uvicorn-access-log"
    )
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", path, *flags.split()]
    with subprocess.Popen(command, env=os.environ | {"VLLM_SERVER_DEV_MODE": "1"}, start_new_session=True) as process:
        try:
            address, deadline = f"http://127.0.0.1:{port}", time.monotonic() + START_SECONDS
            while not answers(address):
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.5)
            yield address
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)


def answers(address):
    try:
        return requests.get(f"{address}/health", timeout=5).ok
    except requests.ConnectionError:
        return False


def complete(address, seed):
    """One request in five hangs up after its first token."""
    generator = random.Random(seed)
    prompt, tokens = generator.choices(range(1024), k=int(3500 ** generator.random())), generator.randint(1, 24)
    cancels = seed % 5 == 0
    body = {"prompt": prompt, "max_tokens": 400 if cancels else tokens, "ignore_eos": True, "logprobs": 0}
    with requests.post(f"{address}/v1/completions", json=body | {"stream": cancels}, stream=True, timeout=120) as reply:
        assert reply.ok, reply.text
        if cancels:
            assert json.loads(next(reply.iter_lines()).removeprefix(b"data:"))["choices"]
        else:
            logprobs = reply.json()["choices"][0]["logprobs"]["token_logprobs"]
            assert len(logprobs) == tokens
            assert all(-30 < each <= 0 for each in logprobs)


def gauges(address):
    text = requests.get(f"{address}/metrics", timeout=5).text
    found = re.findall(
        r"^vllm:(?:num_requests_running|num_requests_waiting|kv_cache_usage_perc)\{.*\} (.*)", text, re.M
    )
    return [float(each) for each in found]


def test_mixed_requests_and_cancellations_lose_nothing_and_leak_nothing(server):
    allocated = []
    for first in (0, REQUESTS_PER_ROUND):
        with ThreadPoolExecutor(48) as clients:
            list(clients.map(lambda seed: complete(server, seed), range(first, first + REQUESTS_PER_ROUND)))
        complete(server, 1)
        assert gauges(server) == [0, 0, 0]
        reply = requests.post(f"{server}/collective_rpc", json={"method": "allocated_bytes"}, timeout=30)
        allocated.append(reply.json()["results"][0]["bytes"])
    assert allocated[1] <= allocated[0] + (1 << 20)
