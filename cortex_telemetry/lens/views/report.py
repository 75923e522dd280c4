from ..queries.report import CostReport, CostRow

__all__ = ["CostReport", "CostRow"]
