"""Networks as graphs of plain-data ops, and their evaluation with torch."""
