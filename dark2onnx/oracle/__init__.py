"""The IR evaluated in NumPy. It shares no arithmetic with the lowering or the passes."""
