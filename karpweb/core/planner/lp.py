"""Linear programs, built a column at a time and solved by HiGHS."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import highspy
import numpy as np

# With strategy 0, HiGHS chooses the primal simplex for the first solve, which halves its time.
_OPTIONS = {"output_flag": False, "solver": "simplex", "simplex_strategy": 0, "threads": 1}


class Program:
    """Minimises cost over bounded columns. Every row is `sum <= its limit`, 0 unless set."""

    def __init__(self) -> None:
        self.limits: dict[Hashable, float] = {}
        self._rows: dict[Hashable, int] = {}
        self._costs: list[float] = []
        self._uppers: list[float] = []
        self._starts = [0]
        self._indexes: list[int] = []
        self._weights: list[float] = []
        self._solver: Any = None

    def add(self, cost: float, weights: Mapping[Any, float], upper: float = math.inf) -> int:
        """Adds a column from 0 to `upper`, with its weight in each row."""
        rows = self._rows
        for row, weight in weights.items():
            if weight:
                self._indexes.append(rows.setdefault(row, len(rows)))
                self._weights.append(weight)
        self._starts.append(len(self._indexes))
        self._costs.append(cost)
        self._uppers.append(upper)
        return len(self._costs) - 1

    def fix(self, column: int, value: float) -> None:
        """Fixes a column's value. Call it after a solve, whose basis the next one starts from."""
        self._solver.changeColBounds(column, value, value)

    def solve(self) -> float | None:
        """The least cost, or None if there is no solution."""
        if not self._costs:
            return 0.0 if min(self.limits.values(), default=0) >= 0 else None
        if self._solver is None:
            self._solver = self._load()
        self._solver.run()
        if self._solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        return float(self._solver.getObjectiveValue())

    def solve_whole(self, columns: Iterable[int]) -> bool:
        """Solves again with these columns as whole numbers, up to the first branching."""
        solver = self._solver
        for column in columns:
            solver.changeColIntegrality(column, highspy.HighsVarType.kInteger)
        for option, value in (("solver", "choose"), ("mip_max_nodes", 1), ("mip_rel_gap", 0.003)):
            solver.setOptionValue(option, value)
        solver.run()
        return bool(solver.getSolution().value_valid)

    @property
    def size(self) -> int:
        return len(self._costs)

    def values(self) -> Sequence[float]:
        return list(self._solver.getSolution().col_value)

    def price_of(self, row: Hashable) -> float:
        """What one more unit of the row's limit would save."""
        return max(-float(self._solver.getSolution().row_dual[self._rows[row]]), 0.0)

    def _load(self) -> Any:
        for row in self.limits:
            self._rows.setdefault(row, len(self._rows))
        model = highspy.HighsLp()
        model.num_col_, model.num_row_ = len(self._costs), len(self._rows)
        model.col_cost_ = np.array(self._costs)
        model.col_lower_, model.col_upper_ = np.zeros(len(self._costs)), np.array(self._uppers)
        model.row_lower_ = np.full(len(self._rows), -math.inf)
        model.row_upper_ = np.array([self.limits.get(row, 0.0) for row in self._rows], dtype=float)
        matrix = model.a_matrix_
        matrix.start_, matrix.index_, matrix.value_ = self._starts, self._indexes, self._weights
        solver = highspy.Highs()
        for option, value in _OPTIONS.items():
            solver.setOptionValue(option, value)
        solver.passModel(model)
        return solver


def in_units(resource: str, amount: float) -> float:
    """Converts to cores and GiB, which keep a program's coefficients near one."""
    if resource == "cpu":
        return amount / 1000
    is_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    return amount / 2**30 if is_bytes else amount
