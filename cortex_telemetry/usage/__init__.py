"""Who used which model, how much, and what that costs."""
