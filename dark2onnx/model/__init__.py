"""What a converted file is: its options, layouts and metadata, and reading and writing it."""
