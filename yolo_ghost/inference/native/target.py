"""What a CPU can do, and this CPU as LLVM sees it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from llvmlite import binding


class Target(NamedTuple):
    """`portable` spells the integer instructions out, so that the code runs on any CPU."""

    bits: int
    vnni: bool
    portable: bool = False

    @classmethod
    def of(cls, features: Mapping[str, bool]) -> Target:
        if all(features.get(f"avx512{part}") for part in ("f", "bw", "vl")):
            return cls(512, bool(features.get("avx512vnni")))
        return cls(256, bool(features.get("avxvnni")))

    @property
    def sums(self) -> int:
        """The registers that a tile may keep its sums in."""
        return 24 if self.bits == 512 else 12


def host_features() -> Any:
    return binding.get_host_cpu_features()


def host_name() -> str:
    """Code made under one name runs wherever the name is the same."""
    return (
        f"{binding.llvm_version_info} {binding.get_process_triple()} "
        f"{binding.get_host_cpu_name()} {host_features().flatten()}"
    )


def machine(cpu: str | None = None) -> Any:
    """LLVM's code generator for this CPU, or for one that it knows by name."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    described = (cpu, "") if cpu else (binding.get_host_cpu_name(), host_features().flatten())
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(*described, opt=2, jit=True)
