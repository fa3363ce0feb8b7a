"""Check and time Ridgeline's indexer and, where they can be imported, DeepGEMM's logits with vLLM's top-k.

Exit status: 0 done; 1 Ridgeline failed or was wrong; 2 bad input; 3 no GPU.
"""

import argparse
import sys

from harness.command import Command
from harness.prefill_workloads import read_indexings
from harness.results import Results


def _measure(command: Command, arguments: argparse.Namespace) -> Results:
    workloads = command.select(read_indexings(arguments.table))
    results = command.start()

    from harness.contest import hold_contest
    from harness.indexer_contestants import PEER, entrants, peer

    deep_gemm = None if arguments.no_peers else peer()
    results.peers = [PEER] if deep_gemm else []
    for workload in workloads:
        command.record(results, hold_contest(workload, entrants(workload, deep_gemm), arguments.peak_tflops))
    return results


if __name__ == "__main__":
    sys.exit(Command("indexer", "The indexer", __doc__).run(_measure))
