"""Check and time masked prefill against every importable sparse prefill, Ridgeline's own included.

Exit status: 0 done; 1 Ridgeline failed or was wrong; 2 bad input; 3 no GPU.
"""

import argparse
import sys

from harness.command import Command
from harness.prefill_workloads import read_sparse_prompts
from harness.results import Results


def _measure(command: Command, arguments: argparse.Namespace) -> Results:
    workloads = command.select(read_sparse_prompts(arguments.table))
    results = command.start()

    from harness.contest import hold_contest
    from harness.prefill_contestants import sparse_entrants, sparse_peers

    peers = {} if arguments.no_peers else sparse_peers()
    results.peers = list(peers)
    for workload in workloads:
        command.record(results, hold_contest(workload, sparse_entrants(workload, peers), arguments.peak_tflops))
    return results


if __name__ == "__main__":
    sys.exit(Command("mla_masked", "Masked prefill", __doc__).run(_measure))
