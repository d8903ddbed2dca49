"""The same names from each of the two runtimes."""

from importlib import import_module


class Host:
    def __init__(self, name, core, top):
        self.name = name
        self._modules = [
            core,
            *(f"{core}.{part}" for part in ("action", "persistence", "parallelism", "state")),
        ]
        self._modules += [f"{top}.lifecycle.base", f"{top}.visibility"]

    def __getattr__(self, name):
        for module in map(import_module, self._modules):
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(name)


CORE = Host("core", "burr_core", "burr_core")
APACHE = Host("apache", "burr.core", "burr")

# Apache Burr closes its connection in whichever thread collects the persister.
ANY_THREAD = {"check_same_thread": False}
