"""What the black-box tests share: the binary, who runs it, and ways to wait and to skip."""

from .abilities import Ability
from .basics import REPOSITORY, binary, need, sized, wait_for
from .host import VARIANTS, Host, Variant, variant
from .processes import Nap, processes_with

__all__ = [
    "REPOSITORY",
    "VARIANTS",
    "Ability",
    "Host",
    "Nap",
    "Variant",
    "binary",
    "need",
    "processes_with",
    "sized",
    "variant",
    "wait_for",
]
