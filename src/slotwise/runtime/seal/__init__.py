"""Microsoft SEAL, in this process, through `tenseal.sealapi`."""

from importlib import import_module

from slotwise.errors import BackendError

try:
    import_module("tenseal.sealapi")
except ImportError as error:
    raise BackendError(
        f"the seal backend needs tenseal, which cannot be loaded: {error}",
        "Compile for the lattigo backend, or install tenseal==0.3.18. "
        "On an Intel Mac and on Windows for Arm it has no wheel, so pip must build it, with CMake and a C++ compiler.",
    ) from None
