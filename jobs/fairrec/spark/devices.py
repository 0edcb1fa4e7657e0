"""Chooses between this machine's GPU and its CPU."""

from fairrec_core.errors import InputError


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def best_device(wanted: str) -> str:
    """What `training.device` asks for, or the CPU where there is no GPU."""
    if wanted == "cpu" or not has_gpu():
        return "cpu"
    return "cuda" if wanted == "auto" else wanted


def resolve_device(wanted: str) -> str:
    """Like `best_device`, but a GPU that is asked for by name must be there."""
    device = best_device(wanted)
    if wanted not in ("auto", device):
        raise InputError(f"training.device is {wanted!r}, but torch finds no GPU. Set it to auto or cpu.")
    return device
