"""What the frameworks in this process know of its rank. None is imported or started to ask it."""

import gc
import sys
from typing import Any, NamedTuple

_LIGHTNINGS = ("lightning.pytorch", "pytorch_lightning", "lightning.fabric", "lightning_fabric")


def running_distributed() -> Any:
    """`torch.distributed`, or None unless this process has joined a group."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed
    return None


def torch_rank() -> tuple[int, int] | None:
    """In the data-parallel group if a framework has one, else in the default group."""
    if (distributed := running_distributed()) is None:
        return None
    megatron = sys.modules.get("megatron.core.parallel_state")
    if megatron is not None and megatron.model_parallel_is_initialized():
        return megatron.get_data_parallel_rank(), megatron.get_data_parallel_world_size()
    alike = _accelerate_ranks_per_batch()
    if distributed.get_world_size() % alike:  # Accelerate's state is of an earlier group.
        alike = 1
    return distributed.get_rank() // alike, distributed.get_world_size() // alike


def _accelerate_ranks_per_batch() -> int:
    """They are neighbours. DeepSpeed's sequence-parallel ranks each load batches of their own."""
    module = sys.modules.get("accelerate.state")
    if module is None or not module.is_initialized():
        return 1
    state = module.AcceleratorState()
    if (plugin := getattr(state, "deepspeed_plugin", None)) is not None:
        size = plugin.deepspeed_config.get("tensor_parallel", {}).get("autotp_size", 0)
        if size > 1:
            return int(size)
    if (mesh := getattr(state, "device_mesh", None)) is None:
        return 1
    sizes = dict(zip(mesh.mesh_dim_names, mesh.shape, strict=True))
    return int(sizes.get("tp", 1) * sizes.get("cp", 1))


def _jax_state() -> Any:
    """JAX's public calls for the same would start its back end."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return state if getattr(state, "client", None) is not None else None


def jax_rank() -> tuple[int, int] | None:
    if (state := _jax_state()) is not None:
        return state.process_id, state.num_processes
    # The hosts of a TPU pod know each other without jax.distributed.
    has_started = getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", bool)
    if has_started() and (jax := sys.modules["jax"]).process_count() > 1:
        return jax.process_index(), jax.process_count()
    return None


def jax_coordinator() -> str:
    """Its host, or "" without jax.distributed."""
    state = _jax_state()
    return "" if state is None else str(state.coordinator_address).rpartition(":")[0]


class RayWorker(NamedTuple):
    rank: int
    world: int
    local_rank: int
    local_ranks: int


def ray_train_worker() -> RayWorker | None:
    # The public get_context() warns or raises elsewhere, by Ray's version and mode.
    is_worker = getattr(sys.modules.get("ray.train.utils"), "_in_ray_train_worker", bool)
    if not is_worker():
        return None
    context = sys.modules["ray.train"].get_context()
    return RayWorker(
        context.get_world_rank(),
        context.get_world_size(),
        context.get_local_rank(),
        context.get_local_world_size(),
    )


def ray_reservation() -> tuple[int, int]:
    """The cores and bytes that are reserved for this worker of Ray Train; 0 where none are."""
    ray = sys.modules["ray"]
    if not ray.is_initialized() or ray.get_runtime_context().get_actor_id() is None:
        return 0, 0  # Ray Train's local mode runs in the driver.
    reserved = ray.get_runtime_context().get_assigned_resources()
    cores = reserved.get("CPU", 0)
    return max(1, int(cores)) if cores else 0, int(reserved.get("memory", 0))


def has_lightning() -> bool:
    return any(name in sys.modules for name in _LIGHTNINGS)


def lightning_strategies() -> list[Any]:
    """Of every Trainer and Fabric that is alive. Lightning keeps no list, so this searches the
    heap, which takes some tens of milliseconds."""
    modules = (sys.modules.get(f"{name}.strategies.strategy") for name in _LIGHTNINGS)
    classes = [module.Strategy for module in modules if module is not None]
    for each in classes:
        classes += each.__subclasses__()
    found = gc.get_referrers(*classes) if classes else []
    return [each for each in found if type(each) in classes]


def is_dataloader_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None
