"""The plan of a query to an index of vectors or codes."""

from dataclasses import dataclass
from typing import override

import numpy as np

from nearkin.display import notebook
from nearkin.pipeline.plan import Plan


@dataclass(frozen=True, kw_only=True, repr=False)
class AdaptivePlan(Plan):
    """A plan in which each query uses the cheapest of the hash tables, a sketch scan and an exact scan.

    Attributes:
        promised: The guaranteed recall, whichever method a query uses.
    """

    promised: float

    @override
    def recall_at(self, similarity: float) -> float:
        return self.promised

    @override
    def _repr_html_(self) -> str:
        return notebook.render_card(self, {})

    @override
    def __str__(self) -> str:
        search = "exact search" if self.promised == 1 else f"tables and sketches, recall {self.promised:g}"
        return f"{search} at {self.measure} {self.threshold:g}" if np.isfinite(self.threshold) else search
