"""What a function is being compiled for."""

from __future__ import annotations

from dataclasses import dataclass

from slotwise.fhe.capabilities import Capabilities
from slotwise.fhe.costs import Costs
from slotwise.fhe.parameters import BOOTSTRAPPING_RING, MAX_LOG_QP, Ring, Scheme


@dataclass(frozen=True)
class Target:
    """The scheme, the ring and the library, with the costs that candidates are priced by."""

    scheme: Scheme
    ring: Ring
    library: Capabilities
    costs: Costs
    public_key: bool = False

    @property
    def budget(self) -> int:
        """The most bits that QP may have."""
        return MAX_LOG_QP[self.ring.degree]

    @property
    def has_two_rows(self) -> bool:
        """Whether the slots are two rows that rotate separately, as in a full ring of BGV or BFV."""
        return self.ring.full and self.scheme != "ckks"

    @property
    def bootstraps(self) -> bool:
        return self.library.bootstraps and self.scheme == "ckks" and self.ring == BOOTSTRAPPING_RING
