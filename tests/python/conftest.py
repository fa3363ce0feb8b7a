"""Without a GPU, tests marked `gpu` are skipped, and any other skip is a failure."""

import pytest

from device import ON_GPU


def pytest_report_header():
    return f"kernels run on {'the GPU' if ON_GPU else 'the emulator'}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ON_GPU:
        pytest.skip("needs a Hopper GPU")


def forbid_skip(report):
    if report.skipped and not ON_GPU:
        report.outcome = "failed"
        report.longrepr = f"Only tests marked `gpu` may be skipped. {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else forbid_skip(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return forbid_skip((yield))


@pytest.fixture
def seeded():
    import torch

    torch.manual_seed(0)


@pytest.fixture
def cuda_device(monkeypatch):
    """For calls whose Python part asks `torch.cuda` about its tensors' device."""
    if not ON_GPU:
        import emulated

        emulated.pose_as_cuda(monkeypatch)
