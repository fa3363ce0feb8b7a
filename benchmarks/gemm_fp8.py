"""Check and time Ridgeline's fp8 products and, where vLLM can be imported, DeepGEMM's.

Exit status: 0 done; 1 Ridgeline failed or was wrong; 2 bad input; 3 no GPU.
"""

import argparse
import sys

from harness.command import Command
from harness.fp8_workloads import read_products
from harness.results import Results


def _measure(command: Command, arguments: argparse.Namespace) -> Results:
    products = command.select(read_products(arguments.table))
    results = command.start()

    from harness.contest import hold_contest
    from harness.fp8_contestants import entrants, peers

    multiplies = {} if arguments.no_peers else peers()
    results.peers = list(multiplies)
    for product in products:
        command.record(results, hold_contest(product, entrants(product, multiplies), arguments.peak_tflops))
    return results


if __name__ == "__main__":
    sys.exit(Command("gemm_fp8", "fp8 GEMM", __doc__).run(_measure))
