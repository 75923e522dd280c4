"""The agent's vocabulary: turns, model calls, tools, routing and optimizers."""
