"""From ONNX to one block of bytes: a description, the machine code and its constants."""

import json
import logging
from typing import Any

from llvmlite import binding, ir

from yolo_ghost.core.cache import digest, read_entry, write_entry
from yolo_ghost.core.spec import ANCHORS_PER_LEVEL, METADATA_KEY, OUTPUTS
from yolo_ghost.inference.native import checking
from yolo_ghost.inference.native.abi import COUNTERS, ENTRY, FIRST_MAP, YIELD, Program
from yolo_ghost.inference.native.dialect import UnsupportedError, require
from yolo_ghost.inference.native.emitter import INT, Emitter, Value
from yolo_ghost.inference.native.equalise import equalise
from yolo_ghost.inference.native.executable import Executable
from yolo_ghost.inference.native.fusion import fuse
from yolo_ghost.inference.native.operators import OPERATORS
from yolo_ghost.inference.native.plan import Plan, assign_slots
from yolo_ghost.inference.native.quantise import narrow_maps
from yolo_ghost.inference.native.step_context import StepContext
from yolo_ghost.inference.native.target import Target, host_name, machine

log = logging.getLogger(__name__)

STEP = ir.FunctionType(ir.VoidType(), [INT.as_pointer(), INT, INT])
ENTRY_TYPE = ir.FunctionType(ir.VoidType(), [*STEP.args, INT.as_pointer()])
# A waiting thread looks this often before it offers its core to another.
SPINS = 4000


def _emit_entry(module: Any, steps: list[Any]) -> None:
    """Every thread calls this. Each takes its own share of a step, then any that nobody has taken.

    So a thread that starts late, or not at all, holds nothing up.
    """
    functions = ir.GlobalVariable(module, ir.ArrayType(STEP.as_pointer(), len(steps)), "steps")
    functions.initializer, functions.global_constant = functions.value_type(steps), True
    code = Emitter(ir.Function(module, ENTRY_TYPE, ENTRY))
    builder = code.ir
    table, thread, threads, counters = code.arguments
    pause_type = ir.FunctionType(ir.VoidType(), []).as_pointer()
    pause = builder.inttoptr(builder.load((table + YIELD).raw), pause_type)
    with code.loop(0, len(steps)) as step:
        done = counters + step * COUNTERS
        with code.loop(thread, thread + threads) as turn:
            share = turn % threads
            taken = builder.atomic_rmw("xchg", (done + share + 1).raw, INT(1), "monotonic")
            with builder.if_then(Value(code, taken).below(1)):
                function = builder.load(builder.gep(functions, [INT(0), step.raw]))
                builder.call(function, [table.raw, share.raw, threads.raw])
                builder.atomic_rmw("add", done.raw, INT(1), "release")
        ready = builder.append_basic_block()
        with code.loop(1, 2**62) as spin:
            waiting = builder.append_basic_block()
            finished = Value(code, builder.load_atomic(done.raw, "acquire", 8))
            builder.cbranch(finished.below(threads), waiting, ready)
            builder.position_at_end(waiting)
            with builder.if_then((spin % SPINS).below(1)):
                builder.call(pause, [])
        builder.branch(ready)
        builder.position_at_end(ready)
    builder.ret_void()


def optimised(source: str, generator: Any) -> Any:
    module = binding.parse_assembly(source)
    module.triple, module.data_layout = generator.triple, str(generator.target_data)
    passes = binding.create_new_module_pass_manager()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    tuning = binding.create_pipeline_tuning_options(2)
    passes.run(module, binding.create_pass_builder(generator, tuning))
    return module


def emit(plan: Plan, target: Target, integers: bool) -> tuple[Program, str, bytearray]:
    """The LLVM source holds neither weights nor sizes, so models of one architecture share it."""
    fuse(plan)
    if integers:
        equalise(plan.steps)
        narrow_maps(plan.steps)
    outputs, slots = [plan.outputs[name] for name in OUTPUTS], assign_slots(plan.steps)
    holders = [[level] for levels in outputs for level in levels] + slots
    places = {x: place for place, maps in enumerate(holders, FIRST_MAP) for x in maps}
    module, constants, functions = ir.Module(), bytearray(), []
    for index, step in enumerate(plan.steps):
        functions.append(ir.Function(module, STEP, f"{step.kind}_{index}"))
        code = Emitter(functions[-1])
        OPERATORS[step.kind](StepContext(code, step, places, constants, target))
        code.ir.ret_void()
    _emit_entry(module, functions)
    fields = [levels[0].channels // ANCHORS_PER_LEVEL for levels in outputs]
    buffers = [[(x.stride, x.pitch * x.number_bytes) for x in maps] for maps in slots]
    program = Program(plan.metadata[METADATA_KEY], integers, len(functions), fields, buffers)
    return program, str(module), constants


def _checked_program(plan: Plan, target: Target, integers: bool) -> bytes:
    pixels = checking.picture()
    wanted = checking.in_numpy(plan, pixels)
    program, source, constants = emit(plan, target, integers)
    key, generator = f"{digest(source, host_name())}.o", machine()
    known = read_entry(key)
    code = known or generator.emit_object(optimised(source, generator))
    description = json.dumps(program._replace(code_bytes=len(code)))
    content = description.encode() + b"\n" + code + constants
    error = checking.difference(Executable(content)(pixels), wanted)
    tolerance = checking.INTEGER_TOLERANCE if integers else checking.FLOAT_TOLERANCE
    require(error <= tolerance, f"its results on a test picture are off by {error:.2g}")
    if not known:
        write_entry(key, code)
    return content


def compile_graph(content: bytes, target: Target, integers: bool) -> bytes:
    """Floats stand in where integers are wrong. The result is empty if nothing is right."""
    try:
        plan = Plan(content)
    except UnsupportedError:
        return b""
    log.info("Compiling the model for this CPU. This takes a few seconds, once.")
    try:
        return _checked_program(plan, target, integers)
    except UnsupportedError as error:
        kind = "integers" if integers else "floats"
        log.warning("native will not run this model in %s, so it is slower: %s", kind, error)
        return compile_graph(content, target, False) if integers else b""
