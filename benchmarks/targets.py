"""llvm-mca's estimate for the native runtime's main inner loops, on CPUs that are not at hand."""

import argparse
import re
import subprocess
from collections import Counter

from benchmarks.harness import print_table
from yolo_ghost.core.storage import bundled_model
from yolo_ghost.inference.native.compiler import emit, optimised
from yolo_ghost.inference.native.plan import Plan
from yolo_ghost.inference.native.target import Target, machine

CPUS = {
    "znver3": Target(256, vnni=False),
    "alderlake": Target(256, vnni=True),
    "skylake-avx512": Target(512, vnni=False),
    "icelake-server": Target(512, vnni=True),
    "znver4": Target(512, vnni=True),
}
# The instructions that multiply each kind of number, and its bits.
KINDS = {
    "floats": (r"vfmadd", 32),
    "words": (r"vpdpwssds|vpmaddwd", 16),
    "bytes": (r"vpdpbusd|vpmaddubsw", 8),
}
ITERATIONS = 200


def inner_loops(graph: bytes, cpu: str, target: Target, integers: bool) -> list[str]:
    """Those of the 1x1 convolutions, in assembly."""
    source = emit(Plan(graph), target, integers)[1]
    assembly = machine(cpu).emit_assembly(optimised(source, machine(cpu)))
    bodies = re.findall(r"^pointwise_\d+:\n(.*?)\.Lfunc_end", assembly, re.MULTILINE | re.DOTALL)
    loop = re.compile(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tj\w+\t\1\n", re.MULTILINE)
    return [found[2] for body in bodies for found in loop.finditer(body)]


def _products(loop: str, kind: str) -> int:
    if kind == "words" and _products(loop, "bytes"):
        return 0
    instruction, bits = KINDS[kind]
    registers = re.findall(rf"(?:{instruction}).*%([yz])mm\d+\n", loop)
    return sum((512 if register == "z" else 256) // bits for register in registers)


def _products_a_cycle(loops: list[str], kind: str, cpu: str, mca: str) -> float:
    """Of the tile that the most multiplications go through."""
    counts = Counter(_products(loop, kind) for loop in loops)
    products = max(counts, key=lambda products: products * counts[products])
    loop = next(loop for loop in loops if _products(loop, kind) == products)
    command = [mca, f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    report = subprocess.check_output(command, input=loop, text=True)
    return products * ITERATIONS / int(re.findall(r"Total Cycles: +(\d+)", report)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mca", default="llvm-mca", help="the program, of LLVM 17 or later")
    mca, graph = parser.parse_args().mca, bundled_model().with_suffix(".onnx").read_bytes()
    rows = []
    for cpu, target in CPUS.items():
        floats, integers = (inner_loops(graph, cpu, target, narrow) for narrow in (False, True))
        spills = sum(bool(re.search(r"mm\d+, -?\d*\(%r[sb]p\)", loop)) for loop in integers)
        rates = [
            _products_a_cycle(floats if kind == "floats" else integers, kind, cpu, mca)
            for kind in KINDS
        ]
        rows.append([cpu, *rates, f"{spills} of {len(integers)}"])
    print_table(["Multiply-adds a cycle", *KINDS, "integer loops that spill"], rows)


if __name__ == "__main__":
    main()
