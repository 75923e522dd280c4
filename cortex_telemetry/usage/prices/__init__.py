"""The price table, users' price files, and the cost of a call."""
