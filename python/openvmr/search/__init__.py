"""Answer a query over indexed videos."""
