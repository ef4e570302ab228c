"""The `tabular` task: regression, forecasting or classification from CSV files."""
