"""The IR as a plain graphsurgeon graph, between the chosen input and output layouts."""
