"""This CPU, as LLVM sees it."""

from typing import Any

from llvmlite import binding


def host_features() -> Any:
    return binding.get_host_cpu_features()


def host_name() -> str:
    """Code made under one name runs wherever the name is the same."""
    return (
        f"{binding.llvm_version_info} {binding.get_process_triple()} "
        f"{binding.get_host_cpu_name()} {host_features().flatten()}"
    )


def host_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(
        binding.get_host_cpu_name(), host_features().flatten(), opt=2, jit=True
    )
