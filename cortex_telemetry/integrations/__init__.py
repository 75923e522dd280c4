"""Fit into frameworks and SDKs. Each module imports its subject only when it is used."""
