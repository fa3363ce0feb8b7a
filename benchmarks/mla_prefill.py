"""Check and time Ridgeline's prefill and, where it can be imported, FlashAttention-3.

Exit status: 0 done; 1 Ridgeline failed or was wrong; 2 bad input; 3 no GPU.
"""

import argparse
import sys

from harness.command import Command
from harness.prefill_workloads import read_prompts
from harness.results import Results


def _measure(command: Command, arguments: argparse.Namespace) -> Results:
    workloads = command.select(read_prompts(arguments.table))
    results = command.start()

    from harness.contest import hold_contest
    from harness.prefill_contestants import dense_entrants, dense_peers

    peers = {} if arguments.no_peers else dense_peers()
    results.peers = list(peers)
    for workload in workloads:
        command.record(results, hold_contest(workload, dense_entrants(workload, peers), arguments.peak_tflops))
    return results


if __name__ == "__main__":
    sys.exit(Command("mla_prefill", "MLA prefill", __doc__).run(_measure))
