"""The audit of a file that another converter wrote: whether it is right, what is wrong, and what that costs."""
