"""The provider for Inspect's `sandbox="arenite"`. Inspect finds it by an entry point."""

from inspect_ai.util import SandboxEnvironment, sandboxenv

from .environment import AreniteSandboxEnvironment

__all__ = ["AreniteSandboxEnvironment"]


@sandboxenv(name="arenite")
def _provider() -> type[SandboxEnvironment]:
    return AreniteSandboxEnvironment
